"""Differentiable versions of the functions that `autotape.scipy` takes from SciPy."""
