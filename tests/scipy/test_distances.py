import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp
import autotape.scipy as sp
from autotape.scipy._scientific import distances
from tests.scipy.against_scipy import assert_close, recorded
from tests.scipy.same_call import check, check_formula, check_slope, noise

A, B, W = noise(5, 3) + 1.5, noise(2, 3) + 1.5, noise(3) + 1.5
WEIGHTED = """
braycurtis canberra chebyshev cityblock correlation cosine euclidean minkowski sqeuclidean
""".split()
OPTIONS = dict.fromkeys(WEIGHTED, lambda w: {"w": w}) | {
    "minkowski": lambda w: {"w": w, "p": w[0] + 1},
    "seuclidean": lambda w: {"V": w},
    "mahalanobis": lambda w: {"VI": np.diag(w) + w / 8},
    "jensenshannon": lambda w: {},
}


@pytest.mark.parametrize("name", OPTIONS)
def test_each_metric_of_vectors_and_of_all_pairs(name):
    def call(sp, a, b, w):
        module, options = sp.spatial.distance, OPTIONS[name](w)
        return [
            getattr(module, name)(a[0], b[0], **options),
            module.cdist(a, b, name, **options),
            module.pdist(a, name),
        ]

    (check if name in ("euclidean", "minkowski") else check_slope)(call, A, B, W)
    check_formula(call, A, B, W)


def test_blocks_of_rows_add_up(monkeypatch):
    monkeypatch.setattr(distances, "_BLOCK", 12)
    check_slope(lambda sp, a, b, w: sp.spatial.distance.cdist(a, b, "cb", w=w), A, B, W)


def test_square_forms_and_a_function_as_the_metric():
    def call(sp, a):
        module = sp.spatial.distance
        square = module.squareform(module.pdist(a, lambda u, v, k: k * u @ v, k=2))
        return square, module.squareform(module.cdist(a, a))

    check_slope(call, A[:3])


def test_close_points_far_from_the_others():
    points = anp.array([[1e3, 0], [1e3 + 2**-33, 0], [-77.7, 5]])
    slope = at.grad(lambda x: 0.3 * sp.spatial.distance.pdist(x)[0])(points)
    assert_close(slope, [[-0.3, 0], [0.3, 0], [0, 0]], 1e-12)


def test_a_metric_of_booleans_raises():
    with pytest.raises(at.errors.UnimplementedError, match="hamming"):
        recorded(lambda a: sp.spatial.distance.pdist(a, "hamming"), A)


def test_coincident_points_never_lose_a_curvature():
    def energy(a, b):
        return (sp.spatial.distance.cdist(a, b) ** 2).sum()

    a = anp.array(B)
    assert_close(at.hvp(lambda a: energy(a, a), a, a), 8 * (B - B.mean(0)), 1e-12)
    with pytest.raises(at.errors.UnimplementedError, match="curvature"):
        np.asarray(at.hvp(lambda a: energy(a, B), a, a))
