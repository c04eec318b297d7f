"""Sparse arrays with differentiable values, and their solvers."""
