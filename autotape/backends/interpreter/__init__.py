"""Runs graphs with NumPy on the CPU, with nothing to compile."""
