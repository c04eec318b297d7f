"""Shapes that never repeat fill the caches, autotape's and JAX's, and then memory stops growing.

It takes minutes, so pytest collects this file only when given its path. AUTOTAPE_LONG_SHAPES sets
the number of shapes, which must be enough to fill the caches: at least 3,000.
"""

import gc
import os
import sys
import weakref

import jax
import numpy as np
import pytest

import autotape as at
from benchmarks.resident import resident_mib

SHAPES = int(os.environ.get("AUTOTAPE_LONG_SHAPES", 5000))
PARTS = 10

doubled = at.function(lambda x: x + x)


def use_shape(size):
    """One new kernel, and for each eighth size a traced program too."""
    data = np.full(size, 3, np.float32)
    x = at.asarray(data)
    with at.Tape() as tape:
        tape.watch(x)
        y = x * data
    assert tape.gradient(y, x, data).numpy()[-1] == 9
    if size % 8 == 0:
        assert doubled(x).numpy()[-1] == 6
    return weakref.ref(y._spec)


@pytest.mark.filterwarnings("ignore:.*was traced")
def test_memory_levels_off():
    client, sizes = jax.devices()[0].client, iter(range(2, SHAPES + 3))
    use_shape(next(sizes))
    resident, specs = [resident_mib()], []
    for _ in range(PARTS):
        specs += [use_shape(next(sizes)) for _ in range(SHAPES // PARTS)]
        gc.collect()
        resident.append(resident_mib())
        executables = len(client.live_executables())
        remembered = sum(spec() is not None for spec in specs)
        print(
            f"{len(specs)} shapes: {resident[-1]:.0f} MiB, {sys.getallocatedblocks()} objects, "
            f"{executables} executables, {remembered} shapes remembered",
            flush=True,
        )
        # The kernels, the programs, and JAX's few own
        assert executables <= 1024 + 256 + 100 and at.stats().cached_programs <= 256
    assert resident[-1] - resident[-3] < 0.02 * resident[-3]
