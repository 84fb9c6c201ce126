"""Runs the product with the real Pulumi engine, and fakes for external systems."""
