"""Hosted control planes: API addresses, and the objects a tenant needs before workers join."""
