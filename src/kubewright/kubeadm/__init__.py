"""Pure functions: kubeadm configuration, node scripts and the control plane planner."""
