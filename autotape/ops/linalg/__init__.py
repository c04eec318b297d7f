"""Products, decompositions, solvers, norms and functions of matrices."""
