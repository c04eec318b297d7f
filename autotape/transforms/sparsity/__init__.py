"""Sparse Jacobians and Hessians: a pattern from the tape, a colouring, and a pass per colour."""
