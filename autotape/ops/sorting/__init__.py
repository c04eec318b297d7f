"""Ops that depend on the order of values: sorts, searches, sets and quantiles."""
