"""Models that call public libraries. Each imports its library, and gives a loss and its parameters.

Nothing here knows of autotape.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

Model = tuple[Callable[[Any], Any], np.ndarray]


def irradiance() -> Model:
    """A year's yield of a solar panel whose tilt is set each month."""
    import pandas as pd
    import pvlib

    times = pd.date_range("2021-01-01", periods=8760, freq="h", tz="Etc/GMT+7")
    site = pvlib.location.Location(40, -105, altitude=1600)
    sun = site.get_solarposition(times)
    sky = site.get_clearsky(times, solar_position=sun, linke_turbidity=3)
    day = (sun.apparent_zenith < 85).to_numpy()
    columns = sun.apparent_zenith, sun.azimuth, sky.dni, sky.ghi, sky.dhi
    weather, months = [x.to_numpy()[day] for x in columns], times.month.to_numpy()[day] - 1

    def energy(tilts: Any) -> Any:
        light = pvlib.irradiance.get_total_irradiance(
            tilts[months], 180, *weather, dni_extra=1367.0, model="perez"
        )["poa_global"]
        return pvlib.pvsystem.pvwatts_dc(
            light, pvlib.temperature.faiman(light, 20), 1, -0.004
        ).sum()

    return energy, np.linspace(20, 45, 12)


def diode() -> Model:
    """A current-voltage curve and its point of most power, by the five parameters of the diode."""
    import pvlib

    voltages = np.linspace(0, 35, 200)

    def misfit(p: Any) -> Any:
        currents = pvlib.pvsystem.i_from_v(voltages, *p)
        return (currents**2).mean() + pvlib.pvsystem.singlediode(*p)["p_mp"]

    return misfit, np.array([5.1, 1e-9, 0.5, 300, 1.6])


def kalman() -> Model:
    """The likelihood of 100 readings, by the entries of a filter's matrices."""
    from filterpy.kalman import KalmanFilter

    readings = np.random.default_rng(0).normal(size=(100, 2)).cumsum(0)

    def log_likelihood(p: Any) -> Any:
        kf = KalmanFilter(dim_x=4, dim_z=2)
        kf.F, kf.H = p[:16].reshape(4, 4), np.eye(2, 4)
        kf.Q *= p[16]
        kf.R *= p[17]
        total = 0
        for reading in readings:
            kf.predict()
            kf.update(reading)
            total += kf.log_likelihood
        return total

    return log_likelihood, np.r_[
        (0.8 * np.eye(4) + np.arange(1, 17).reshape(4, 4) / 300).flat, 1, 2
    ]


def pipes() -> Model:
    """The loss of pressure along 50 pipes with bends, by their diameters."""
    import fluids

    def pressure_drop(diameters: Any) -> Any:
        total = 0.0
        for d in diameters:
            speed = 0.01 / (np.pi * d**2 / 4)
            reynolds = fluids.Reynolds(V=speed, D=d, rho=998, mu=1e-3)
            fd = fluids.friction_factor(reynolds, eD=5e-5 / d)
            k = fluids.K_from_f(fd, L=20, D=d) + fluids.bend_rounded(d, 90, fd=fd, rc=0.5)
            total += fluids.dP_from_K(k, rho=998, V=speed)
        return total

    return pressure_drop, np.linspace(0.05, 0.1, 50)


def coating() -> Model:
    """The reflectance of 20 absorbing layers at 5 wavelengths, by their thicknesses."""
    import tmm

    indices = [1, *[2.3 + 0.01j, 1.46] * 10, 1.52]

    def reflectance(thicknesses: Any) -> Any:
        layers = [np.inf, *thicknesses, np.inf]
        return sum(tmm.coh_tmm("p", indices, layers, 0.3, w)["R"] for w in range(400, 801, 100))

    return reflectance, np.linspace(50, 120, 20)


def _crystal(calculator: Callable[[], Any]) -> Model:
    from ase.build import bulk

    crystal = bulk("Cu", cubic=True).repeat(2)
    crystal.rattle(0.05, seed=0)

    def energy(positions: Any) -> Any:
        atoms = crystal.copy()
        atoms.set_positions(positions.reshape(-1, 3))
        atoms.calc = calculator()
        return atoms.get_potential_energy()

    return energy, crystal.positions.ravel() + 1


def lennard_jones() -> Model:
    """The energy of 32 atoms of a crystal, by their positions."""
    from ase.calculators.lj import LennardJones

    return _crystal(lambda: LennardJones(sigma=2.3, rc=5.4))


def emt() -> Model:
    """The same in effective medium theory."""
    from ase.calculators.emt import EMT

    return _crystal(EMT)


def cash_flows() -> Model:
    """The rate of return and the present value of 30 payments, by those payments."""
    import numpy_financial as npf

    def worth(flows: Any) -> Any:
        rate = npf.irr(flows)
        return npf.npv(0.05, flows) + npf.pmt(rate, 30, flows[0]) + 1e3 * npf.mirr(flows, 0.1, 0.05)

    return worth, np.r_[-1000, np.linspace(50, 150, 29)]


# Each with the package that it imports
MODELS: dict[str, tuple[str, Callable[[], Model]]] = {
    model.__name__: (package, model)
    for package, model in [
        ("pvlib", irradiance),
        ("pvlib", diode),
        ("filterpy", kalman),
        ("fluids", pipes),
        ("tmm", coating),
        ("ase", lennard_jones),
        ("ase", emt),
        ("numpy_financial", cash_flows),
    ]
}
