"""Ops that read and write the elements at given positions."""
