"""Ops that combine the elements along an axis, at once or cumulatively."""
