"""Runs graphs as code that XLA compiled from the JAX kernels."""
