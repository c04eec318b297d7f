"""Python's `math` and `cmath`, on numbers that are being recorded."""
