"""The special functions, by family."""
