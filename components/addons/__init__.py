"""Cluster add-ons: Helm releases, and workloads that have no chart."""
