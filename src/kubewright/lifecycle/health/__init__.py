"""The one health model, shared by `up`, refresh, `kubewright status` and the Automation API."""
