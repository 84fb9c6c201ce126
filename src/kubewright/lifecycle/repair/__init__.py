"""Decides which failed machines `kubewright repair` may replace."""
