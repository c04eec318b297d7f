"""Flax NNX and Equinox models as Modules."""
