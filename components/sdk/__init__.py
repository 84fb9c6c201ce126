"""Typed classes for the resource types of Kubewright's plugin, one module per token module."""
