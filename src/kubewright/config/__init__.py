"""Frozen models of a cluster's config and their validation. Uses no Pulumi and no I/O."""
