"""Every public module of SciPy imports, and what has no derivative never drops one."""

import importlib
import pathlib
import subprocess
import sys

import numpy as np
import pytest
import scipy
import scipy.ndimage

import autotape as at
import autotape.numpy as anp
import autotape.scipy as sp

SUBMODULES = """
cluster.hierarchy cluster.vq io.arff io.matlab io.wavfile linalg.blas linalg.interpolative
linalg.lapack signal.windows sparse.csgraph sparse.linalg spatial.distance spatial.transform
stats.contingency stats.distributions stats.mstats stats.qmc stats.sampling
""".split()
POINTS = np.random.default_rng(0).random((6, 2))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_every_module_has_all_of_scipys_names():
    packages = [name for name in scipy.__all__ if importlib.util.find_spec(f"scipy.{name}")]
    for name in packages + SUBMODULES:
        real, ours = (importlib.import_module(f"{top}scipy.{name}") for top in ("", "autotape."))
        parent, _, last = ours.__name__.rpartition(".")
        assert getattr(sys.modules[parent], last) is ours is not real
        names = [x for x in getattr(real, "__all__", ()) if x[0] != "_" and hasattr(real, x)]
        assert [x for x in names if not hasattr(ours, x)] == []


def test_each_form_of_import_is_lazy_and_gives_the_mirror():
    script = """
import sys
import autotape.scipy as sp
assert not {"scipy.cluster", "scipy.io", "scipy.interpolate", "scipy.stats"} & set(sys.modules)
assert sp.cluster.vq.__name__ == "autotape.scipy.cluster.vq"
from autotape.scipy.sparse import csgraph
assert csgraph.__name__ == "autotape.scipy.sparse.csgraph"
import autotape.scipy.io.wavfile as wavfile
from autotape.scipy.linalg.blas import ddot
from autotape.scipy.constants import *
assert ddot([c], [1.0]) == 299792458 and sp.__version__ == sys.modules["scipy"].__version__
"""
    subprocess.run(
        [sys.executable, "-c", script], cwd=pathlib.Path(__file__).parents[2], check=True
    )


@pytest.mark.parametrize("name", ["missing", "linalg.missing", "_lib", "io.missing.deeper"])
def test_what_scipy_lacks_or_hides_is_not_found(name):
    with pytest.raises(ModuleNotFoundError, match="autotape.scipy"):
        importlib.import_module(f"autotape.scipy.{name}")


def test_a_name_in_a_submodule_is_the_version_that_its_package_has():
    assert sp.stats.distributions.norm is sp.stats.norm


def test_a_submodule_takes_its_packages_arrays():
    graph = sp.sparse.csr_array(anp.array([[0, 2.0], [2, 0]]))
    assert sp.sparse.csgraph.shortest_path(graph)[0, 1] == 2


@pytest.mark.parametrize("make", [anp.array, at.asarray, at.Variable])
@pytest.mark.parametrize(
    "call",
    [
        lambda sp, x: sp.cluster.vq.whiten(x),
        lambda sp, x: sp.cluster.hierarchy.linkage(x),
        lambda sp, x: sp.special.struve(0, x),
        lambda sp, x: sp.linalg.blas.ddot(x[0], x[1]),
        lambda sp, x: sp.spatial.ConvexHull(x).volume,
        lambda sp, x: sp.spatial.KDTree(x).query([0, 0])[0],
        lambda sp, x: sp.spatial.KDTree(POINTS).query([x[0, 0], 1.0])[0],
        lambda sp, x: sp.spatial.Voronoi(x).vertices,
        lambda sp, x: sp.stats.gaussian_kde(x[:, 0])(0.5),
        lambda sp, x: sp.interpolate.RBFInterpolator(POINTS, x)(POINTS / 2),
        lambda sp, x: sp.interpolate.LinearNDInterpolator(POINTS, x)(POINTS),
        lambda sp, x: sp.signal.lti([x[0, 0]], [1, 1]).step()[1],
    ],
)
def test_what_has_no_derivative_runs_on_constants_and_refuses_the_recorded(call, make):
    x = make(POINTS)
    with at.Tape() as tape:
        if make is not at.Variable:
            np.testing.assert_allclose(call(sp, x), call(scipy, x.numpy()), rtol=1e-5)
        tape.watch(x)
        with pytest.raises(at.errors.InvalidArgumentError, match="numpy()"):
            call(sp, x)


def test_a_write_by_scipy_reaches_later_ops():
    x, y = anp.arange(4.0), anp.ones(4)
    with at.Tape() as tape:
        tape.watch(w := anp.ones(4))
        before = w * y + w * x
        sp.ndimage.median_filter(anp.full(4, 3.0), 3, output=y)
        sp.linalg.blas.dscal(2.0, x)
        total = (before + w * y + w * x).sum()
    np.testing.assert_allclose(tape.gradient(total, w), 4 + 3 * np.arange(4))
