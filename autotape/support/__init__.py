"""Helpers for the Python process that know nothing of ops or tensors."""
