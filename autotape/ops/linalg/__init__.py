"""Decompositions, solvers, norms and functions of matrices."""
