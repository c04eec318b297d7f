"""`errstate` holds for recorded code as it does in NumPy."""

import numpy
import pytest

import autotape as at
import autotape.numpy as anp

DATA = numpy.array([[0.0, -1.0], [1e300, 1e-300]])
STATEMENTS = """
1 / x; x * x; x[1, 0] * x[1, 0]; x[1, 1] ** 2; 1 / x[0, 0]; np.sqrt(x[0, 1]); np.log(x); x @ x.T
x /= 0; x[1] *= x[1]; x[1:] += 1.7976931348623157e308; np.exp(x, out=x)
np.divide(1, x, where=x > 0, out=x); np.prod(x[[1, 1]], 0); x.var(); np.divide.reduce(x[::-1])
x.astype("f"); np.zeros(2, "f")[0] = x[1, 0]; np.zeros(2, "f")[:] = x[1]; np.linalg.norm(x[1])
x + 1; np.sinc(x[0]); np.where(x > 0, x, 0); np.logaddexp(x[0], 1); np.sort(x)
np.multiply.at(x, (1, 0), 1e9)
"""


def outcome(np, statement, x, mode):
    calls = []
    try:
        with np.errstate(all=mode, call=lambda kind, flag: calls.append(kind)):
            exec(statement, {"np": np, "x": x})
    except FloatingPointError as error:
        calls.append(str(error).split(" encountered")[0])
    return calls, x.copy()


@pytest.mark.parametrize("mode", ["raise", "call"])
@pytest.mark.parametrize("statement", STATEMENTS.strip().replace("\n", "; ").split("; "))
def test_errors_and_writes_are_numpys(statement, mode):
    expected = outcome(numpy, statement, DATA.copy(), mode)
    # The lenient calls give the compiled core its templates.
    for each in ("ignore", "ignore", "ignore", mode):
        x = anp.array(DATA)
        with at.Tape() as tape:
            tape.watch(x)
            errors, after = outcome(anp, statement, x, each)
    assert errors == expected[0]
    numpy.testing.assert_allclose(after, expected[1])


@pytest.mark.parametrize("mode", ["deferred", "eager", "compiled"])
def test_the_backward_pass_is_not_checked(mode):
    with at.execution_mode(mode), numpy.errstate(all="raise"):
        slopes = at.grad(lambda x: anp.sqrt(x).sum() + anp.sqrt(x[0]))(anp.array([0.0, 4.0]))
        assert slopes.tolist() == [numpy.inf, 0.25]


def test_seterr_holds_until_it_is_undone():
    old = anp.seterr(divide="raise")
    try:
        with pytest.raises(FloatingPointError):
            at.grad(anp.log)(numpy.float64(0))
    finally:
        anp.seterr(**old)
    assert at.grad(anp.log)(numpy.float64(0)) == numpy.inf


@pytest.mark.parametrize("transform", [at.function, at.vmap])
def test_values_that_cannot_be_checked_raise(transform):
    f, x = transform(lambda x: 1 / x), anp.array([0.0, 2.0])
    assert f(x).tolist() == [numpy.inf, 0.5]
    with anp.errstate(divide="raise"), pytest.raises(NotImplementedError, match="errstate"):
        f(x)
