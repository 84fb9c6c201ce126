"""Equinix Metal resource types: assignment of the API address, deletion of orphaned devices."""
