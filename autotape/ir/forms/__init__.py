"""Builds the `Form` of an op, by family: its shape rule, and its NumPy function."""
