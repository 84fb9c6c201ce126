"""`kubewright patch`: OS security updates and rolling reboots."""
