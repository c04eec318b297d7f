"""Ops on sampled values: transforms, correlation, differences and interpolation."""
