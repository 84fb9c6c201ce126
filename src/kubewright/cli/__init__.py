"""The `kubewright` command: commands, templates and reports."""
