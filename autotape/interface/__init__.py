"""Tensor's methods and operators, NumPy's protocols, and the array API."""
