"""Transformations of functions: derivatives, batching, tracing and control flow."""
