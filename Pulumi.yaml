name: kubewright
description: A Kubernetes cluster from one typed config
runtime:
  name: python
  options:
    virtualenv: .venv
config:
  # Nothing may reach whichever cluster your own kubeconfig points at.
  pulumi:disable-default-providers:
    value: [kubernetes]
