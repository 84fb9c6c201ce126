"""The resource types of the local cloud."""
