"""Our own versions of eight problems of GradBench (github.com/gradbench/gradbench), in float64.

They keep the loops, element reads and item assignments of its PyTorch entries, on synthetic data.
"""
