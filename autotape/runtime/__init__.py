"""Tensors, op definitions and how ops run. Knows recorders, not gradients."""
