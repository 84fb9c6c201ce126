"""Reconciles nodes over SSH and the Kubernetes API: probe, plan, execute."""
