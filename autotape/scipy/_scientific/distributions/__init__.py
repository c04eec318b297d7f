"""The differentiable methods of `scipy.stats`' distributions."""
