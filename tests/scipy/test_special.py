import numpy as np
import pytest
import scipy.special

import autotape as at
import autotape.numpy as anp
from autotape.scipy import special
from tests.ops.record import complex_uniform, uniform
from tests.scipy import same_call
from tests.scipy.against_scipy import assert_close, check, recorded

X, P = uniform(2, 3, low=0.5, high=4), uniform(2, 3, low=0.1, high=0.9)
Z, ORDERS, ZERO = complex_uniform(2, 3), np.arange(3), np.array([0.0, -1.5, 2.0])
FIXED = "j0 j1 y0 y1 k0 k0e k1 k1e".split()
SPHERICAL = [f"spherical_{kind}n" for kind in "jyik"]
POLYNOMIALS = "chebyt chebyu legendre hermite hermitenorm laguerre".split()
# The name, the constant arguments that come first, the differentiated ones, and keywords
CASES = [
    *((name, [], [X], {}) for name in [*FIXED, "erf", "gammaln", "psi", "log1p", "sinc"]),
    *((name, [2], [X], {}) for name in ("yn", "kn")),
    *((name, [1.5], [x], {}) for name in "jn yv iv ive kv kve".split() for x in (X, Z)),
    *((name, [ORDERS], [X], {}) for name in SPHERICAL),
    *((name, [], [ZERO], {}) for name in ("j0", "j1")),
    *((name, [ORDERS[:, None]], [ZERO], {}) for name in ("jv", "iv", "spherical_jn")),
    ("ive", [1], [-X], {}),
    ("spherical_jn", [ORDERS], [X], {"derivative": True}),
    ("xlogy", [], [X, P], {}),
    ("logsumexp", [], [X], {"axis": 1, "keepdims": True}),
    ("logsumexp", [], [X], {"b": [1, -2, 3], "axis": 0, "return_sign": True}),
    ("softmax", [], [X], {}),
    ("log_softmax", [], [X], {"axis": 0}),
    ("polygamma", [1.0], [X], {}),
    ("multigammaln", [], [X + 1], {"d": 2}),
    ("zeta", [3], [X], {}),
    *((name, [], [X], {}) for name in "cbrt cosdg cosm1 exp10 sici sindg spence tandg".split()),
    *((name, [], [P], {}) for name in ("erfi", "fresnel")),
    *(
        (name, [], [x], {})
        for name in "airy dawsn lambertw wofz wrightomega".split()
        for x in (P, Z)
    ),
    ("lambertw", [], [-P / 4], {"k": -1}),
    ("wofz", [], [np.array([9 + 1j, 9 - 0.1j, 30 + 0j])], {}),
    *((name, [], [ZERO / 3], {}) for name in ("ellipk", "ellipe")),
    *((name, [], [X[0], ZERO / 3], {}) for name in ("ellipkinc", "ellipeinc")),
    *((name, [], [X, ZERO / 3], {}) for name in ("boxcox", "boxcox1p")),
    ("voigt_profile", [], [X, P, P**2], {}),
    ("binom", [], [np.array([5.5, 2.0]), np.array([2.0, 4.0])], {}),
    ("comb", [], [X + 1, P], {}),
    *((f"eval_{name}", [np.arange(-2, 4)[:, None]], [P[0]], {}) for name in POLYNOMIALS[:3]),
    *((f"eval_{name}", [ORDERS], [P], {}) for name in POLYNOMIALS[3:]),
    ("eval_jacobi", [ORDERS, 0.5, 1], [P], {}),
    *((name, [ORDERS], [X], {}) for name in ("expn", "hankel1", "hankel2")),
    ("hyp0f1", [1.5], [X], {}),
    *((name, [0.5, 1.5], [X], {}) for name in ("hyp1f1", "hyperu")),
    ("hyp2f1", [0.5, 1, 2.5], [-X], {}),
]


@pytest.mark.parametrize(("name", "first", "arrays", "options"), CASES, ids=[c[0] for c in CASES])
def test_values_and_derivatives(name, first, arrays, options):
    def of(module):
        return lambda *xs: getattr(module, name)(*first, *xs, **options)

    check(of(special), of(scipy.special), *arrays)


@pytest.mark.parametrize(
    ("name", "by"), [("ellipj", 0.3), ("inv_boxcox", 0.5), ("inv_boxcox1p", 0)]
)
def test_derivatives_by_the_first_of_two_arguments(name, by):
    ours, theirs = getattr(special, name), getattr(scipy.special, name)
    check(lambda x: ours(x, by), lambda x: theirs(x, by), P)
    with pytest.raises(at.errors.UnimplementedError, match="by its argument 2"):
        at.grad(lambda p: anp.sum(ours(1.0, p)))(anp.array(0.5))


def test_slopes_in_the_wings_of_a_line_do_not_cancel():
    x = 1e7
    assert float(at.grad(special.dawsn)(anp.array(x))) == pytest.approx(-0.5 / x**2, 1e-12, 0)
    for sigma in (0.0, 1.0):
        slope = at.grad(special.voigt_profile)(anp.array(x), sigma, 1.0)
        assert float(slope) == pytest.approx(-2 / np.pi / x**3, 1e-12, 0)


def test_all_of_autotapes_special_functions_are_differentiable():
    for name in dir(at.special):
        if isinstance(getattr(scipy.special, name, None), np.ufunc):
            assert getattr(special, name)._op is not None, name


@pytest.mark.parametrize("name", ["jv", "yn", "ive", "kv", "spherical_jn"])
def test_a_derivative_by_the_order_raises(name):
    def f(v, x):
        return getattr(special, name)(v, x)

    v, x = anp.array(2.0), anp.array(1.5)
    with pytest.raises(at.errors.UnimplementedError, match="by its order"):
        at.grad(f)(v, x)
    with pytest.raises(at.errors.UnimplementedError, match="by its order"):
        at.jvp(lambda v: f(v, x), (v,), (1.0,))
    with at.Tape() as tape:
        tape.watch([v, x])
        y = f(v, x)
    assert_close(tape.gradient(y, x), at.grad(lambda x: f(2, x))(x), 0)


def test_ufuncs_keep_dtypes_and_take_out():
    assert recorded(special.j0, X.astype("f4")).dtype == np.float32
    out = anp.zeros(X.shape)
    recorded(lambda x: special.jv([0, 1, 2], x, out=out), X)
    assert_close(out, scipy.special.jv(ORDERS, X), 0)


def test_errors():
    with pytest.raises(ValueError, match="condition a"):
        recorded(lambda a: special.multigammaln(a, 9), X)
    with pytest.raises(at.errors.AutotapeError, match="no differentiable version"):
        recorded(special.kelvin, X)


@pytest.mark.parametrize("name", ["erf", "erfc"])
def test_the_error_functions_take_complex_values(name):
    value, _ = at.vjp(getattr(special, name), Z)
    np.testing.assert_allclose(value.numpy(), getattr(scipy.special, name)(Z))
    at.testing.check_gradients(getattr(special, name), [Z[0]])


def test_exponential_integrals_and_factorials():
    def call(sp, x):
        special = sp.special
        return special.exp1(x), special.exp1(x + 1j), special.expi(-x), special.factorial(x - 1)

    same_call.check(call, np.array([0.4, 2.5]))
