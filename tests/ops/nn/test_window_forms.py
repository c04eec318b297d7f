"""Convolution and pooling in the interpreter, against their definitions, element by element."""

import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp
from autotape.backends.interface import counts as totals
from autotape.runtime.control import in_mode


def random_geometry(rng):
    rank = rng.integers(1, 4)
    window, strides, gaps = rng.integers(1, [[4], [4], [3]], (3, rank))
    space = (window - 1) * gaps + rng.integers(1, 6, rank)
    return space, window, strides, gaps, rng.integers(0, window, (2, rank)).T


def meetings(space, window, strides, gaps, padding):
    """The outputs' shape, and each output's pairs of a tap and the input that it meets."""
    counts = (space + padding.sum(1) - (window - 1) * gaps - 1) // strides + 1
    pairs = {}
    for out in np.ndindex(*counts):
        places = {tap: out * strides + tap * gaps - padding[:, 0] for tap in np.ndindex(*window)}
        pairs[out] = [(t, tuple(p)) for t, p in places.items() if ((p >= 0) & (p < space)).all()]
    return counts, pairs


def interpreted_vjp(f, seed, *inputs):
    compilations = totals["kernel_compilations"]
    with in_mode("interpreted"):
        value, pull = at.vjp(f, *map(anp.array, inputs))
        results = [np.asarray(x) for x in (value, *pull(seed))]
    assert totals["kernel_compilations"] == compilations
    return results


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", range(24))
def test_convolution(seed, dtype):
    rng = np.random.default_rng(seed)
    space, window, strides, gaps, padding = geometry = random_geometry(rng)
    groups, inputs, outputs = [(1, 3, 19), (2, 5, 4), (43, 1, 1), (3, 1, 2)][seed % 4]
    counts, pairs = meetings(*geometry)
    x = rng.normal(size=(2, *space, groups, inputs))
    w = rng.normal(size=(*window, inputs, groups, outputs))
    g = rng.normal(size=(2, *counts, groups, outputs))
    y, of_x, of_w = map(np.zeros_like, (g, x, w))
    for out, met in pairs.items():
        for tap, place in met:
            y[:, *out] += np.einsum("ngi,igo->ngo", x[:, *place], w[tap])
            of_x[:, *place] += np.einsum("ngo,igo->ngi", g[:, *out], w[tap])
            of_w[tap] += np.einsum("ngi,ngo->igo", x[:, *place], g[:, *out])

    def merged(array):
        return array.reshape(*array.shape[:-2], -1).astype(dtype)

    def conv(x, w):
        pads = [tuple(pair) for pair in padding.tolist()]
        return at.nn.conv(x, w, strides.tolist(), pads, dilation=gaps.tolist(), groups=groups)

    actual = interpreted_vjp(conv, *map(merged, (g, x, w)))
    for found, expected in zip(actual, (y, of_x, of_w), strict=True):
        np.testing.assert_allclose(found, merged(expected), atol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("groups", [1, 40])
def test_weight_gradient_of_many_positions(groups):
    x = np.random.default_rng(0).normal(size=(4, 700, 40)).astype("f")
    w, g = np.ones((2, 40 // groups, 40), "f"), x[:, 1:]
    found = interpreted_vjp(lambda x, w: at.nn.conv(x, w, groups=groups), g, x, w)[2]
    taps = np.stack([x[:, :-1], x[:, 1:]]).astype(float)
    expected = np.einsum("tnpi,npo->tio" if groups == 1 else "tnpc,npc->tc", taps, g)
    np.testing.assert_allclose(found, expected.reshape(w.shape), 1e-5, 1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", range(10))
def test_max_pooling_with_ties_and_nans(seed, dtype):
    rng = np.random.default_rng(seed)
    space, window, strides, gaps, padding = random_geometry(rng)
    counts, pairs = meetings(space, window, strides, gaps**0, padding)
    x = rng.choice([0, 1, 2, np.nan], (2, *space, 11), p=[0.5, 0.3, 0.17, 0.03]).astype(dtype)
    g = rng.normal(size=(2, *counts, 11)).astype(dtype)
    y, of_x = np.zeros_like(g), np.zeros_like(x)
    for out, met in pairs.items():
        values = np.array([x[:, *place] for _, place in met])
        y[:, *out] = values.max(0)
        chosen = (values == y[:, *out]) | np.isnan(values)
        for (_, place), share in zip(met, chosen / chosen.sum(0), strict=True):
            of_x[:, *place] += share * g[:, *out]
    pads = [tuple(pair) for pair in padding.tolist()]
    found = interpreted_vjp(
        lambda x: at.nn.max_pool(x, window.tolist(), strides.tolist(), pads), g, x
    )
    np.testing.assert_array_equal(found[0], y)
    np.testing.assert_allclose(found[1], of_x, atol=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("seed", range(10))
def test_average_pooling(seed, dtype):
    rng = np.random.default_rng(seed)
    space, window, strides, gaps, padding = random_geometry(rng)
    counts, pairs = meetings(space, window, strides, gaps**0, padding)
    x, g = (rng.normal(size=(2, *sizes, 43)).astype(dtype) for sizes in (space, counts))
    x.flat[-1] = g.flat[0] = np.inf
    y, of_x, counts_padding = np.zeros_like(g), np.zeros_like(x), seed % 2 == 0
    for out, met in pairs.items():
        size = window.prod() if counts_padding else len(met)
        for _, place in met:
            y[:, *out] += x[:, *place] / size
            of_x[:, *place] += g[:, *out] / size
    geometry = window.tolist(), strides.tolist(), [tuple(pair) for pair in padding.tolist()]
    found = interpreted_vjp(
        lambda x: at.nn.avg_pool(x, *geometry, count_include_pad=counts_padding), g, x
    )
    np.testing.assert_allclose(found[0], y, atol=1e-6)
    np.testing.assert_allclose(found[1], of_x, atol=1e-6)


def test_average_of_a_long_window_keeps_its_precision():
    x, g = np.full((1, 100_000, 2), 0.1, "f"), np.ones((1, 1, 2), "f")
    y, of_x = interpreted_vjp(lambda x: at.nn.avg_pool(x, 100_000), g, x)
    np.testing.assert_allclose(y, 0.1, 1e-6)
    np.testing.assert_allclose(of_x, 1e-5, 1e-6)


def test_max_pooling_with_many_taps():
    x = np.random.default_rng(0).integers(-9, 0, (1, 5, 6, 2)).astype("f")
    expected = np.zeros_like(x)
    for i, j in np.ndindex(5, 6):
        box = np.s_[:, max(i - 3, 0) : i + 4, max(j - 3, 0) : j + 4]
        chosen = x[box] == x[box].max((1, 2), keepdims=True)
        expected[box] += chosen / chosen.sum((1, 2), keepdims=True)
    found = interpreted_vjp(lambda x: at.nn.max_pool(x, 7, 1, 3), np.ones_like(x), x)[1]
    np.testing.assert_allclose(found, expected, 1e-5)
