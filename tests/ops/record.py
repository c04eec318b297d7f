"""One record describes one public function, and drives every kind of test of it."""

import dataclasses
import functools
import importlib
import pkgutil
import zlib
from collections.abc import Callable

import numpy as np

import autotape as at


class Sample:
    """A call. Positional arrays become tensors; the float and complex ones are differentiated."""

    def __init__(self, *args, **kwargs):
        self.args = args
        self.kwargs = kwargs


@dataclasses.dataclass(frozen=True)
class Record:
    name: str  # The path under `at`, such as "nn.relu"; or any label, if `function` is given
    ops: str  # The registry names that this record is the test of, separated by spaces
    reference: Callable  # NumPy or SciPy; its finite differences are the expected gradients
    samples: list[Sample]  # The first is real and typical: it also runs in the narrow dtypes
    function: Callable | None = None
    differentiable: bool = True
    narrow_dtypes: tuple[str, ...] = ("float32", "bfloat16")
    reads_values: bool = False  # The result's shape depends on the data, so it cannot be traced

    def __call__(self, *args, **kwargs):
        function = self.function or functools.reduce(getattr, self.name.split("."), at)
        return function(*args, **kwargs)


def all_records():
    from tests.ops import records

    names = [module.name for module in pkgutil.iter_modules(records.__path__)]
    modules = [importlib.import_module(f"{records.__name__}.{name}") for name in names]
    return [record for module in modules for record in module.RECORDS]


def uniform(*shape, low=-2.0, high=2.0, seed=0):
    """Reproducible float64 values; equal arguments give equal arrays."""
    rng = np.random.default_rng(zlib.crc32(repr((shape, low, high, seed)).encode()))
    return rng.uniform(low, high, shape)


def complex_uniform(*shape, low=-2.0, high=2.0, seed=0):
    return np.asarray(
        uniform(*shape, low=low, high=high, seed=seed) + 1j * uniform(*shape, low=0.2, high=0.9)
    )


def unary(name, ops, reference, low=-2.0, high=2.0, complex=True, **options):
    samples = [Sample(uniform(*shape, low=low, high=high)) for shape in [(2, 3), (), (0, 3)]]
    if complex:
        samples.append(Sample(complex_uniform(2, 3, low=low, high=high)))
    return Record(name, ops, reference, samples, **options)


def binary(name, ops, reference, low=-2.0, high=2.0, complex=True, **options):
    def draw(shape, seed):
        return uniform(*shape, low=low, high=high, seed=seed)

    shapes = [((2, 1), (3,)), ((), ()), ((0, 3), (3,))]
    samples = [Sample(draw(x, 0), draw(y, 1)) for x, y in shapes]
    if complex:
        samples.append(Sample(*(complex_uniform(2, 3, low=low, high=high, seed=s) for s in (0, 1))))
    return Record(name, ops, reference, samples, **options)


def reduction(name, ops, reference, complex=True, **options):
    samples = [
        Sample(uniform(2, 3), axis=-1),
        Sample(uniform(2, 3, 2), axis=(0, -1), keepdims=True),
        Sample(uniform()),
        Sample(uniform(0, 3), axis=1),
    ]
    if complex:
        samples.append(Sample(complex_uniform(2, 3)))
    return Record(name, ops, reference, samples, **options)
