"""The resource types of each cloud."""
