"""Ops that work on each element by itself, with broadcasting."""
