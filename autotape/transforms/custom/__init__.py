"""Gradients that users write by hand."""
