"""Errors, certificates, keys, manifests, retries and tool installation."""
