"""Public libraries, unedited. They are in the `libraries` extra."""

import importlib.util
import pathlib
import subprocess
import sys

import numpy as np
import pytest

import autotape as at
from benchmarks.library_models import MODELS
from tests.libraries.differences import assert_differentiates, differences


def hook(*packages):
    if not all(map(importlib.util.find_spec, packages)):
        pytest.skip("needs the libraries extra")
    at.install_import_hook(*packages)
    return importlib.import_module(packages[0])


@pytest.mark.parametrize("name", MODELS)
def test_a_model_matches_finite_differences(name):
    package, model = MODELS[name]
    hook(package)
    f, x = model()
    directions = x * np.random.default_rng(0).normal(size=(3, x.size))
    assert_differentiates(lambda t: f(x + t @ directions), np.zeros(3), rtol=1e-5)


@pytest.mark.parametrize("name", ["lennard_jones", "emt"])
def test_the_gradient_of_an_energy_is_minus_the_librarys_own_forces(name):
    ase = hook("ase")
    module = importlib.import_module(f"ase.calculators.{'emt' if name == 'emt' else 'lj'}")
    atoms = ase.Atoms("Cu3", [[0, 0, 0], [2.5, 0.1, 0], [1.2, 2.2, 0.1]])
    atoms.calc = module.EMT() if name == "emt" else module.LennardJones(sigma=2.3)
    forces, start = atoms.get_forces(), atoms.get_positions()

    def energy(positions):  # The calculator has a result for these very positions.
        atoms.positions = positions
        return atoms.get_potential_energy()

    for _ in range(2):
        np.testing.assert_allclose(at.grad(energy)(start), -forces, atol=1e-10)


def test_a_parameter_at_its_default_value():
    ase, lj = hook("ase"), importlib.import_module("ase.calculators.lj")

    def energy(p):  # The calculator keeps only the parameters that differ from its own.
        atoms = ase.Atoms("Ar2", [[0, 0, 0], [0, 0, 1.1]])
        atoms.calc = lj.LennardJones(sigma=p[0], epsilon=p[1])
        return atoms.get_potential_energy()

    assert_differentiates(energy, [1, 1])


def test_the_rate_of_return_by_a_last_payment_of_zero():
    assert_differentiates(hook("numpy_financial").irr, [-100, 50, 60, 0], rtol=1e-4)


def smoothed(simdkalman, p):
    kf = simdkalman.KalmanFilter([[1, 1], [0, 1]], np.eye(2) * p[0], np.array([[1, 0]]), p[1])
    return kf.smooth(np.array([[0.0, 1.2, 1.9, 3.3]])).states.mean[0, 1].sum()


def geodesic(_, p):
    from geographiclib.geodesic import Geodesic

    return Geodesic.WGS84.Inverse(*p)["s12"]


OTHERS = {
    "ambiance": (lambda m, p: m.Atmosphere(p).density.sum(), [5000, 15000]),
    "geographiclib": (geodesic, [40, -73, 51, -0.5]),
    "ht fluids": (lambda m, p: m.Nu_conv_internal(*p) * m.LMTD(100, 60 * p[1], 30, 40), [1e5, 1.2]),
    "pymap3d": (lambda m, p: sum(m.aer2geodetic(*p, 42, -82, 200)), [30, 40, 1e5]),
    "simdkalman": (smoothed, [0.1, 1]),
    "transforms3d": (
        lambda m, p: m.quaternions.mat2quat(m.euler.euler2mat(*p)).prod(),
        [0.1, 0.2, 0.3],
    ),
}


@pytest.mark.parametrize("packages", OTHERS)
def test_another_library_matches_finite_differences(packages):
    library, (f, x) = hook(*packages.split()), OTHERS[packages]
    assert_differentiates(lambda p: f(library, p), x, rtol=1e-5)


@pytest.mark.parametrize("tests", ["numpy_financial.tests", "ase.test.atoms"])
def test_a_librarys_own_tests_pass_under_the_hook(tests, tmp_path):
    package = tests.partition(".")[0]
    hook(package)
    code = f"""
import sys; sys.path.insert(0, {str(pathlib.Path(at.__file__).parents[1])!r})
import autotape, pytest
autotape.install_import_hook({package!r})
status = pytest.main(["-q", "-p", "no:cacheprovider", "--pyargs", {tests!r}])
assert hasattr(sys.modules[{package!r}], "__autotape__")
sys.exit(status)
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0 and b" passed" in result.stdout, result.stdout.decode()


def test_the_voltage_that_a_golden_section_search_finds_has_its_slope():
    pvlib = hook("pvlib")
    names = "photocurrent saturation_current resistance_series resistance_shunt nNsVth".split()
    x = np.array([5.1, 1e-9, 0.5, 300, 1.6])

    def searched(p):
        diode = dict(zip(names, p, strict=True)) | {"photocurrent": p[0] * np.array([1, 0.1])}
        power = pvlib.singlediode._pwr_optfcn
        return [y.sum() for y in pvlib.tools._golden_sect_DataFrame(diode, 0.0, 40.0, power)]

    def solved(p):
        point = pvlib.pvsystem.max_power_point(p[0] * np.array([1, 0.1]), *p[1:], method="newton")
        return point["p_mp"].sum(), point["v_mp"].sum()

    for i in range(2):
        expected = differences(lambda p, i=i: solved(p)[i], x, 1e-4)
        np.testing.assert_allclose(at.grad(lambda p, i=i: searched(p)[i])(x), expected, 1e-4)


def test_a_short_geodesic_whose_first_guess_is_good_enough_is_not_refused():
    hook("geographiclib")
    from geographiclib.geodesic import Geodesic

    for latitude in range(-60, 61, 10):
        start = np.array([latitude, 10, latitude, 10])

        def azimuth(p, start=start):
            return Geodesic.WGS84.Inverse(*(start + 1e-4 * p))["azi1"]

        x = np.array([1.0, 1.0, 1.7, 1.9])
        np.testing.assert_allclose(at.grad(azimuth)(x), differences(azimuth, x, 1e-3), 1e-4)


SOLVERS = {
    "bisect": lambda m, f, df, guess: m.bisect(f, 0.0, 2 * guess + 1),
    "bisect at a midpoint": lambda m, f, df, guess: m.bisect(f, 0.0, 4 * guess),
    "brenth at an end": lambda m, f, df, guess: m.brenth(f, guess, 4.0),
    "secant": lambda m, f, df, guess: m.secant(f, guess),
    "newton": lambda m, f, df, guess: m.newton(f, guess, df),
    "newton in a bracket": lambda m, f, df, guess: m.newton(f, guess + 1e-12, df, bisection=True),
    "newton by its residual": lambda m, f, df, guess: m.newton(
        f, guess + 1e-12, df, ytol=1e-9, xtol=None, require_eval=True
    ),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_a_librarys_solver_that_starts_at_the_root_takes_a_step_or_is_refused(name):
    numerics = hook("fluids").numerics

    def root(x):
        return SOLVERS[name](numerics, lambda y: y**3 + y - x, lambda y: 3 * y**2 + 1, 1.0)

    if name in ("bisect", "newton in a bracket"):
        assert float(at.grad(root)(np.float64(2))) == pytest.approx(1 / 4, 1e-6)
    else:
        with pytest.raises(at.errors.CutGradientError, match="another guess"):
            at.grad(root)(np.float64(2))
