"""Kernels for shapes that never repeat fill the bounded caches, and then memory grows only slowly.

It takes minutes, so pytest collects this file only when given its path. AUTOTAPE_LONG_SHAPES sets
the number of shapes, which must be enough to fill the caches: at least 3,000.
"""

import gc
import os
import weakref

import jax
import numpy as np
import pytest

import autotape as at
from autotape.ir.settings import MAX_CALLS
from benchmarks.resident import resident_mib

SHAPES = int(os.environ.get("AUTOTAPE_LONG_SHAPES", 5000))
PARTS = 10

doubled = at.function(lambda x: x + x)


def gradient_at(size):
    data = np.full(size, 3, np.float32)
    x = at.asarray(data)
    with at.Tape() as tape:
        tape.watch(x)
        y = x * data
    return tape.gradient(y, x, data)


def use_shape(size):
    """One new kernel, and for each eighth size a traced program too."""
    with at.execution_mode("eager"):
        gradient = gradient_at(size)
        assert gradient.numpy()[-1] == 9
        if size % 8 == 0:
            assert doubled(gradient).numpy()[-1] == 18


def shapes_remembered(shapes):
    """Whether each is still known after all were used. An unread result compiles nothing."""
    with at.execution_mode("deferred"):
        gradient_at(1)  # A native kernel keeps the first call that it was made for.
        specs = [weakref.ref(gradient_at(shape)._spec) for shape in shapes]
    gc.collect()
    remembered = [spec() is not None for spec in specs]
    print(f"{sum(remembered)} of {len(specs)} shapes are remembered")
    return remembered


@pytest.mark.filterwarnings("ignore:.*was traced")
def test_memory_levels_off():
    client, sizes = jax.devices()[0].client, iter(range(2, SHAPES + 2))
    resident = []
    for part in range(1, PARTS + 1):
        for _ in range(SHAPES // PARTS):
            use_shape(next(sizes))
        gc.collect()
        resident.append(resident_mib())
        executables = len(client.live_executables())
        print(f"{part * SHAPES // PARTS} shapes: {resident[-1]:.0f} MiB, {executables} executables")
        # The kernels, the programs, and JAX's few own
        assert executables <= 1024 + 256 + 100 and at.stats().cached_programs <= 256
    assert resident[-1] - resident[-3] < 0.02 * resident[-3]


def test_what_is_known_about_a_shape_is_forgotten():
    """The compiled core also keeps up to half as many recent calls, which may be of any age."""
    remembered = shapes_remembered((0, size) for size in range(4 * MAX_CALLS))
    assert all(remembered[-MAX_CALLS // 2 :]) and sum(remembered) <= 1.5 * MAX_CALLS
