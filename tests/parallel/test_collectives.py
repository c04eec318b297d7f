"""Values and gradients of the collectives. The op records check them by finite differences."""

import numpy as np
import pytest

import autotape as at
from autotape.errors import InvalidArgumentError
from tests.parallel.reading import assert_components, assert_plain

pytestmark = pytest.mark.usefixtures("execution")
X = np.array([[1, 8, 3, 0], [5, 2, 7, 0], [4, 8, 1, 2], [2, 6, 1, 6]], np.float32)


def gradient(function, *sources):
    with at.Tape() as tape:
        tape.watch(sources)
        target = function(*sources)
    return tape.gradient(target, sources if len(sources) > 1 else sources[0])


def test_reductions_are_plain(device):
    x = device.pack(X)
    assert_plain(device.all_sum(x), X.sum(0))
    assert_plain(device.all_mean(x), X.mean(0))
    assert_plain(device.all_max(x), X.max(0))
    assert_plain(device.all_gather(x), X.ravel())
    assert_plain(device.all_gather(x[:, None], axis=-1), X.T)
    assert_plain(device.all_gather(device.device_ids), range(4))


def test_scatter_and_permute_are_parallel(device):
    x = device.pack(X)
    assert_components(device.sum_scatter(x), X.sum(0)[:, None])
    assert_components(device.permute(x, [(i, (i + 1) % 4) for i in range(4)]), np.roll(X, 1, 0))
    assert_components(device.permute(x, [(3, 0)]), [X[3], *np.zeros((3, 4))])
    assert_components(device.permute(x, []), 0 * X)


def test_take_nests_and_plain_operands(device):
    totals = device.all_sum({"x": [device.pack(X), None], "plain": 2.0})
    assert_plain(totals["x"][0], X.sum(0))
    assert totals["x"][1] is None
    assert_plain(totals["plain"], 8)


def test_other_dtypes(device):
    ids = device.device_ids
    assert_plain(device.all_mean(ids), 1.5)
    assert_plain(device.all_sum(ids > 0), 3)
    assert device.all_max(ids > 2).item() is True
    halves = device.pack(np.array([60000, 60000, -60000, -59008], np.float16))
    assert device.all_sum(halves).dtype == np.float16
    assert_plain(device.all_sum(halves), 992)


def test_all_max_keeps_a_nan_from_any_device(device):
    x = np.where(np.eye(4), np.nan, X).astype(np.float32)
    assert np.isnan(device.all_max(device.pack(x)).numpy()).all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d, x: d.permute(x, [(0, 4)]), "from 0 to 3"),
        (lambda d, x: d.permute(x, [(0, 1, 2)]), "pairs"),
        (lambda d, x: d.permute(x, [(0, 1), (2, 1)]), "repeats"),
        (lambda d, x: d.sum_scatter(x[:3]), "multiple of 4"),
        (lambda d, x: d.all_gather(x, 1), "axis"),
        (lambda d, x: d.all_max(x * 1j), "no order"),
    ],
)
def test_refuse(device, call, message):
    with pytest.raises(InvalidArgumentError, match=message):
        call(device, device.pack(X))


def test_a_parallel_target_is_the_sum_of_its_components(device):
    w = at.asarray(X[0])
    by_x, by_w = gradient(lambda x, w: at.sum(x * x * w), device.pack(X), w)
    assert_components(by_x, 2 * X * X[0])
    assert_plain(by_w, (X * X).sum(0))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("all_sum", np.ones((4, 4))),
        ("all_mean", np.full((4, 4), 0.25)),
        ("all_gather", np.ones((4, 4))),
        ("all_max", (X == X.max(0)) / (X == X.max(0)).sum(0)),
    ],
)
def test_a_reduced_target_counts_once(device, name, expected):
    assert_components(gradient(getattr(device, name), device.pack(X)), expected)


def test_broadcasting_and_all_sum_are_adjoint(device):
    x = device.pack(X)
    assert_plain(gradient(device.replicate, at.asarray(1.0)), 4)
    assert_components(gradient(lambda x: device.all_sum(x) * x, x), [2 * X.sum(0)] * 4)


def test_pack_and_unpack_are_adjoint(pair):
    a, b = gradient(lambda a, b: pair.pack([a, b]) ** 2, at.asarray(3.0), at.asarray(5.0))
    assert (a.item(), b.item()) == (6, 10)
    assert_components(gradient(lambda x: pair.unpack(x)[1] ** 2, pair.pack([3.0, 5.0])), [0, 10])


def test_seeds_may_be_plain_or_parallel(pair):
    w = at.Variable(2.0)
    with at.Tape(persistent=True) as tape:
        y = w * pair.pack([3.0, 5.0])
    assert_plain(tape.gradient(y, w, 2.0), 16)
    assert_plain(tape.gradient(y, w, pair.pack([1.0, 10.0])), 53)


def test_zeros_for_an_unconnected_source_are_placed_like_it(pair):
    v, w = at.Variable(pair.pack([3.0, 5.0])), at.Variable(1.0)
    with at.Tape() as tape:
        y = w * w
    assert_components(tape.gradient(y, v, unconnected_gradients="zero"), [0, 0])
