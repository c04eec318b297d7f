import copy
import pickle

import numpy as np
import pytest
from scipy.spatial import transform

import autotape as at
import autotape.numpy as anp
import autotape.scipy as sp
from autotape.scipy.spatial.transform import Rotation
from tests.scipy.against_scipy import assert_close, recorded
from tests.scipy.same_call import check, check_formula, check_slope, noise

V = 2 * noise(3, 3)


def on_class(call):
    return lambda sp, *arrays: call(sp.spatial.transform.Rotation, *arrays)


@pytest.mark.parametrize("rotvec", [V, V[0], V[0] / 20, np.zeros(3)])
def test_rotation_vectors_to_second_order_also_at_the_identity(rotvec):
    def call(R, v):
        r = R.from_rotvec(v)
        return r.as_rotvec(), R.from_matrix(r.as_matrix()).apply(v + 1)

    check(on_class(call), rotvec)


@pytest.mark.parametrize(
    "call",
    [
        lambda R, v: R.from_quat(np.append(v[0], v[1, 0]), scalar_first=True).as_quat(True),
        lambda R, v: R(v.ravel()[:8].reshape(2, 4)).inv().as_quat(scalar_first=True),
        lambda R, v: R.from_mrp(v).as_mrp(),
        lambda R, v: R.from_matrix(np.eye(3) + v / 8).as_rotvec(degrees=True),
        lambda R, v: R.from_euler("xz", 50 * v[:, :2], degrees=True).as_quat(),
        lambda R, v: R.from_euler("Y", v[0, 0]).apply(v, inverse=True),
        lambda R, v: R.from_davenport(np.eye(3)[::-1], "i", v).magnitude(),
        lambda R, v: (R.from_rotvec(v) * R.from_mrp(v[0]) ** 0.75).apply(v),
        lambda R, v: R.concatenate([R.from_rotvec(v)[1:], R.identity()])[[0, 2]].as_matrix(),
    ],
)
def test_conversions_and_products(call):
    check_slope(on_class(call), V)
    check_formula(on_class(call), V)


@pytest.mark.parametrize("seq", ["xyz", "ZYX", "zxz", "XZX", "yxz", "YZY"])
def test_euler_angles(seq):
    call = on_class(lambda R, v: R.from_euler(seq[::-1], v).as_euler(seq))
    check_slope(call, V)
    check_formula(call, V)


def test_a_power_by_its_exponent_beside_scipys_own_rotation():
    theirs = transform.Rotation.from_rotvec([0, 0, 0.2])
    slope = at.grad(lambda n: (theirs * Rotation.from_rotvec([0, 0, 0.5]) ** n).magnitude())
    assert_close(slope(anp.array(0.75)), 0.5, 1e-12)


def test_gimbal_lock_has_no_derivative():
    with (
        pytest.warns(UserWarning, match="Gimbal"),
        pytest.raises(at.errors.FailedPreconditionError),
    ):
        at.grad(lambda v: Rotation.from_rotvec(v).as_euler("zxz").sum())(anp.zeros(3))


def test_means_and_alignments():
    def call(R, v, b, w):
        best, distance = R.align_vectors(v, b, w)
        shortest, _ = R.align_vectors(v[0], b[0])
        mean = R.from_rotvec(v[:2]).mean(w[:2])
        return best.as_matrix(), distance, shortest.as_matrix(), mean.as_matrix()

    check(on_class(call), V, noise(3, 3, seed=1), noise(3) + 2)


def test_slerp_and_item_assignment():
    def call(sp, v, times, at):
        rotations = sp.spatial.transform.Rotation.identity(3)
        rotations[1:] = sp.spatial.transform.Rotation.from_rotvec(v[1:])
        slerp = sp.spatial.transform.Slerp(times, rotations)
        return slerp(at).as_matrix(), slerp(at[0]).as_quat()

    check_slope(call, V, np.array([0, 1, 3.0]), np.array([0.4, 2.2]))


def test_with_nothing_recorded_it_is_scipys():
    ours, theirs = Rotation.random(4, 0), transform.Rotation.random(4, 0)
    for same in (
        copy.deepcopy(ours),
        pickle.loads(pickle.dumps(ours)),
        theirs * Rotation.identity(),
    ):
        assert np.all(same.approx_equal(theirs))
    assert_close(ours.as_davenport(np.eye(3), "e"), theirs.as_davenport(np.eye(3), "e"), 0)
    assert len(Rotation.create_group("T")) == 12 and len(list(ours)) == 4
    splines = [sp.spatial.transform.RotationSpline(range(4), r) for r in (ours, theirs)]
    assert_close(*(spline([0.5]).as_matrix() for spline in splines), 1e-12)


def test_what_has_no_formula_refuses_the_recorded():
    with pytest.raises(at.errors.InvalidArgumentError, match="as_davenport"):
        recorded(lambda v: Rotation.from_rotvec(v).as_davenport(np.eye(3), "e"), V)
