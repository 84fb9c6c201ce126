"""Hetzner resource types: validation before creation, and deletion of orphaned resources."""
