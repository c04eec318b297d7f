"""Computations as data: specs, ops, calls and graphs. No tensors, and no thread state."""
