"""Mutable arrays with NumPy's rules, above immutable tensors. `autotape.numpy` has their names."""
