"""Derivatives of the solvers that call a function: SciPy solves, and this adds the rules."""
