"""Random draws, with the methods of NumPy's Generator. The streams differ from NumPy's."""

from autotape.ops.random.generator import Generator as Generator, default_rng as default_rng
