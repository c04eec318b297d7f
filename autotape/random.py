"""The random namespace."""
