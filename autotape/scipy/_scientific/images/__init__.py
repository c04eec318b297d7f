"""`scipy.ndimage`'s linear filters and interpolation."""
