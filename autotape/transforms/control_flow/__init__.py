"""`cond`, `scan` and `while_loop`: plain Python where values can be read, else one traced op."""
