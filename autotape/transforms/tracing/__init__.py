"""Traces users' functions, and makes an op of each trace."""
