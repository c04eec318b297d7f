"""Tensors and Variables, and the way from an op call to a log, a trace or a backend."""
