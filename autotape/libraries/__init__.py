"""Differentiates installed libraries without editing them. `hook.py` says how."""
