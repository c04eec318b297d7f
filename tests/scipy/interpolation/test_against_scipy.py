"""Each way to interpolate has SciPy's values, and the derivatives of those by all that it takes."""

import re

import jax
import numpy as np
import pytest
import scipy.interpolate
import scipy.sparse.linalg

import autotape as at
import autotape.numpy as anp
import autotape.scipy as sp
from tests.scipy.against_scipy import assert_close, check

_rng = np.random.default_rng(1)
ARRAYS = {
    "x": np.array([0, 0.9, 2.1, 2.9, 4.2, 5.1, 6]),
    "u": np.array([-1, 0.2, 1.1, 2, 3.3, 4]),
    "y": np.array([0.3, 1.1, 1.5, 0.4, -0.8, -1.1, 0.2]),
    "m": _rng.normal(size=(2, 7, 3)),
    "z": _rng.normal(size=(7, 6)),
    "c": _rng.normal(size=(3, 6)),
    "t": np.array([-2, -1.2, -0.5, 0.1, 1.2, 2.7, 4, 5.8, 6.4, 7.5, 8]),
    "q": np.array([0.35, 1.7, 3.1, 5.7]),
    "r": np.array([-0.6, 0.5, 1.4, 3.6]),
    "o": np.array([[-0.4, 1.3], [4.5, 6.6]]),  # Two lie outside.
    "a": np.array(0.7),
    "b": np.array(4.4),
}
CASES = """
interp1d(x, y)(q), interp1d(x, y)(a), interp1d(x, m, axis=1)(a)
interp1d(x[::-1], y, fill_value="extrapolate")(o)
interp1d(x, m, axis=1, bounds_error=False, fill_value=(a, m[:, 0]))(o)
interp1d(x, y, bounds_error=False, fill_value=a, copy=False, assume_sorted=True)(o)
[interp1d(x, y, kind)(p) for kind in "nearest nearest-up previous next".split() for p in (q, a)]
interp1d(x, y, "previous", fill_value="extrapolate")(o[1]), interp1d(x, y, "zero")(q)
interp1d(x, y, "slinear")(q), interp1d(x, y, "quadratic")(q)
interp1d(x, m, "cubic", 1, fill_value="extrapolate")(o), interp1d(x, y, 5)(a)
(f := CubicSpline(x, y))(o), f(a), f(q, 1), f(a, 3), f(q, 4), f.c, f.x
CubicSpline(x, m, 1, "natural")(o), CubicSpline(x, y, bc_type="clamped")(q)
CubicSpline(x, y, bc_type=((1, a), (2, b)))(q), CubicSpline(x, y + 1j * x)(q)
CubicSpline(x, m, -2, ("not-a-knot", (1, m[:, 0])))(a)
CubicSpline(x[:2], y[:2])(q), CubicSpline(x[:3], y[:3])(q)
CubicSpline(x[:3], y[:3], bc_type=("natural", "not-a-knot"))(q)
(f := CubicSpline(x, y[LOOP], bc_type="periodic"))(o), f.integrate(-9 * a, 3 * b), f(a + 6, 1)
CubicSpline(x[:3], y[[0, 1, 0]], bc_type="periodic")(q)
CubicSpline(x[:2], y[[0, 0]], 0, "periodic")(a)
(f := CubicSpline(x, m, 1)).derivative(2)(q), f.antiderivative(2)(q), f.integrate(b, -a)
(f := CubicSpline(x, y)).roots(extrapolate=False), f.solve(a), f.derivative().roots()
PchipInterpolator(x, y)(o), PchipInterpolator(x[:2], y[:2])(a)
PchipInterpolator(x, m, 1)(q, 1), pchip_interpolate(x, y, q, [0, 2])
Akima1DInterpolator(x, y)(q), Akima1DInterpolator(x, m, 1, method="makima", extrapolate=True)(o)
CubicHermiteSpline(x, m, m[::-1], 1)(o)
(f := PPoly(c, x))(o), f.antiderivative().c, f.derivative(3)(a), f.derivative(-1)(a)
(f := PPoly(c, x[::-1], False))(q), f(a), f.integrate(a, b), PPoly(m[:, :, :2], x[:3], axis=1)(q)
PPoly.from_spline(splrep(x, y))(q), PPoly.from_spline(make_interp_spline(x, y))(q)
(f := BSpline(t, y, 3))(o), f(a), f(q, 2), f(a, 3), f(q, 4), f(o, extrapolate="periodic")
(f := BSpline(t, m, 3, axis=1)).derivative(2)(q), f.antiderivative()(o), f.integrate(-a, b)
(f := BSpline(t, y, 3)).integrate(b, -a, False), f.integrate(-9 * a, b, "periodic")
BSpline.basis_element(x[:5])(q[:3]), BSpline(x, y, 0)(q)
[make_interp_spline(x, y, k)(o) for k in (0, 1, 2)], make_interp_spline(x, m, 5, axis=1)(a)
make_interp_spline(x, m, bc_type="natural", axis=1).tck[:2]
make_interp_spline(x, y, 2, bc_type=(None, [(1, a)]))(q)
make_interp_spline(x, y, 5, bc_type=([(1, a), (2, b)], [(1, 0), (3, a)]))(q)
make_interp_spline(x, y, t=t * 1.2 - 0.5)(q)
[make_interp_spline(x, y[LOOP], k, bc_type="periodic")(o) for k in (1, 2, 3)]
(f := InterpolatedUnivariateSpline(x, y))(o), f(a, 1), f.get_knots(), f.get_coeffs()
(f := UnivariateSpline(x, y, s=0)).integral(b, -a), f.derivatives(a), f.roots()
(f := UnivariateSpline(x, y, x + 1, k=4, s=0, ext=3)).derivative()(o), f.antiderivative(2)(o)
[f(o, nu, ext) for f in [UnivariateSpline(x, y, k=2, s=0)] for nu in (0, 1) for ext in (1, "const")]
InterpolatedUnivariateSpline(x, y, bbox=[-a, b + 3], k=1, ext="raise")(o)
UnivariateSpline(X, Y, s=0.1)(q), make_smoothing_spline(X, Y, lam=0.1)(a)
(f := LSQUnivariateSpline(x, y, [b], x + 1, k=2))(q), f.get_residual()
make_lsq_spline(x, m, T + a * (T == 3), 1, axis=1)(q), splev(q, splrep(x, y, t=[b], xb=-a))
(f := splrep(x, y, k=5))[:2], splev(o, f), splev(a, f, 5), splint(a, b, f)
splder(f := splrep(x, y), 2)[:2], splantider(f)[:2], sproot(f), splev(q, BSpline(*f), 1)
[splev(q, splrep(x, y[LOOP], k=k, per=1)) for k in (1, 2)], splint(a, b, splrep(x, y[LOOP], per=1))
(f := splprep([x, y], s=0))[1], splev(q / 6, f[0]), splint(0, a, f[0])
splev(q, splprep([y[LOOP], m[0, LOOP, 0]], u=x, s=0, per=1)[0], 1)
(f := RectBivariateSpline(x, u, z))(q, r), f(a, b), f(a, r), f.ev(o, a), f.ev(a, b - 1, 1, 2)
(f := RectBivariateSpline(x, u, z, kx=2, ky=5)).integral(b, -a, a, b), f(q, r, 1), f.get_coeffs()
RectBivariateSpline(x, u, z).partial_derivative(1, 2)(q, r)
RectBivariateSpline(x, u, z, [-a, 7, -2, b], 1, 3).ev(o, a)
RectBivariateSpline(X, X, np.outer(Y, Y), s=1).ev(q, a), bisplev(q, a, [t, t, z.ravel(), 3, 4])
(f := RegularGridInterpolator((x, u), z))((q, r)), f((a, a)), f([b, a]), f(o[:1] + 0.6)
RegularGridInterpolator((x, u), z)((q, a), "nearest")
RegularGridInterpolator((x[::-1], u), z, bounds_error=False, fill_value=a)((o, a))
RegularGridInterpolator((x[:2], x), m, bounds_error=False, fill_value=None)(o)
RegularGridInterpolator((x,), y)(q), RegularGridInterpolator((x,), y, "nearest")([a])
(f := RegularGridInterpolator((x, u), z, "cubic", solver=spsolve))((q, r)), f((b, a), nu=(1, 2))
RegularGridInterpolator((x, u), z, "quintic_legacy")((q, r))
RegularGridInterpolator((x, u), z, "pchip")((q, r))
interpn((x, u), z, (q, r)), interpn((x, u), z, (o, a), "splinef2d", False, b)
""".strip().splitlines()
CONSTANTS = {
    "X": ARRAYS["x"],
    "Y": ARRAYS["y"],
    "T": np.array([-1, -1, 3, 7, 7.0]),
    "LOOP": np.array([0, 1, 2, 3, 4, 5, 0]),
    "spsolve": scipy.sparse.linalg.spsolve,
    "np": np,
}


def as_functions(case):
    """Ours and SciPy's, and the arrays that they take."""
    code = compile(f"({case})", "case", "eval")
    used = {word for word in ARRAYS if re.search(rf"(?<![\w.]){word}\b(?!=)", case)}
    names = sorted(used)

    def function(module):
        public = {name: getattr(module, name) for name in scipy.interpolate.__all__}
        return lambda *xs: eval(code, public | CONSTANTS | dict(zip(names, xs, strict=True)))

    return function(sp.interpolate), function(scipy.interpolate), [ARRAYS[x] for x in names]


def assert_same(actual, expected, tolerance=1e-11):
    for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        assert np.asarray(ours).dtype == np.asarray(theirs).dtype
        assert_close(ours, theirs, tolerance)


@pytest.mark.parametrize("case", CASES)
def test_values_and_slopes(case):
    """With nothing recorded, and with each argument alone, since constants take other paths."""
    ours, theirs, arrays = as_functions(case)
    expected, rng = theirs(*arrays), np.random.default_rng(0)
    assert_same(ours(*map(anp.array, arrays)), expected)
    weights = [rng.normal(size=np.shape(y)) for y in jax.tree.leaves(expected)]

    def total(results):
        return sum(
            (w * y).real.sum() for w, y in zip(weights, jax.tree.leaves(results), strict=True)
        )

    for i, array in enumerate(arrays):
        before, after, step = arrays[:i], arrays[i + 1 :], 1e-6 * rng.normal(size=array.shape)
        with at.Tape() as tape:
            tape.watch(watched := anp.array(array))
            target = anp.asarray(total(actual := ours(*before, watched, *after)))
        assert_same(actual, expected)
        gradient = tape.gradient(target, watched, unconnected_gradients="zero")
        up, down = (total(theirs(*before, array + h, *after)) for h in (step, -step))
        assert_close((gradient * step).sum() / 1e-6, (up - down) / 2e-6, 1e-6)


@pytest.mark.parametrize(
    "case",
    [
        "interp1d(x, y)(q)",
        "(f := CubicSpline(x, y))(a), f.roots(extrapolate=False)",
        "PchipInterpolator(x, y).integrate(a, b)",
        "make_interp_spline(x, y[LOOP], 2, bc_type='periodic')(o)",
        "RectBivariateSpline(x, u, z, kx=1, ky=2)(q, a)",
        "RegularGridInterpolator((x, u), z)((q, r))",
    ],
)
def test_forward_mode_and_second_derivatives_by_all_arguments(case):
    ours, theirs, arrays = as_functions(case)
    check(ours, theirs, *arrays)
