import numpy as np
import pytest

import autotape as at

MAGNITUDES = {
    "abs": lambda x: abs(x).sum(),
    "complex abs": lambda x: abs(x[0] + 1j * x[1]),
    "norm": at.linalg.norm,
    "hypot": lambda x: at.hypot(x[0], x[1]),
    "std": at.std,
}
DIRECTION = np.array([1.0, 0.0], np.float32)
SECOND_DERIVATIVES = {
    "hessian": at.hessian,
    "forward over reverse": lambda f: lambda x: at.jvp(at.grad(f), (x,), (DIRECTION,))[1],
}


@pytest.mark.parametrize("way", SECOND_DERIVATIVES)
@pytest.mark.parametrize("name", MAGNITUDES)
def test_curvature_that_a_kink_would_lose_is_an_error(name, way):
    with pytest.raises(at.errors.UnimplementedError, match="squares themselves"):
        SECOND_DERIVATIVES[way](lambda x: MAGNITUDES[name](x) ** 2)(at.zeros(2))


def test_also_when_traced():
    with pytest.raises(at.errors.UnimplementedError, match="squares themselves"):
        at.function(at.hessian(lambda x: at.linalg.norm(x) ** 2))(at.zeros(2))


def test_the_gradient_at_the_kink_and_the_hessian_beside_it_are_kept():
    def f(x):
        return at.linalg.norm(x) ** 2

    assert at.grad(f)(at.zeros(2)).tolist() == [0, 0]
    np.testing.assert_allclose(at.hessian(f)(DIRECTION), 2 * np.eye(2), atol=1e-6)


def test_a_distance_that_stays_zero_is_no_error():
    def energy(x):
        return at.exp(-(abs(x - x[:, None]) ** 2)).sum()

    curvature = 4 / np.e  # Of 2 exp(-d ** 2), at d = 1
    expected = curvature * np.array([[1, -1], [-1, 1]])
    np.testing.assert_allclose(at.hessian(energy)(at.asarray(DIRECTION)).numpy(), expected, 1e-5)
