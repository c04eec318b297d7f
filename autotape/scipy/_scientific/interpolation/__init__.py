"""`scipy.interpolate`. SciPy checks and builds; ordinary ops repeat what is being recorded."""
