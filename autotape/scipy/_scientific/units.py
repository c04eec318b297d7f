"""The conversions in `scipy.constants`."""

from typing import Any

import scipy.constants

from autotape.numpy._arrays.conversion import asarray
from autotape.scipy._scientific.versions import checked_version


def _degree(scale: str) -> float:
    """In kelvins. Fahrenheit and Rankine have the smaller one."""
    return 5 / 9 if scale[0] in "fFrR" else 1.0


@checked_version(scipy.constants.convert_temperature, reads_values=False)
def convert_temperature(val: Any, old_scale: str, new_scale: str) -> Any:
    offset = float(scipy.constants.convert_temperature(0.0, old_scale, new_scale))
    return asarray(val) * (_degree(old_scale) / _degree(new_scale)) + offset


@checked_version(scipy.constants.lambda2nu, reads_values=False)
def lambda2nu(lambda_: Any) -> Any:
    return scipy.constants.c / asarray(lambda_)


@checked_version(scipy.constants.nu2lambda, reads_values=False)
def nu2lambda(nu: Any) -> Any:
    return scipy.constants.c / asarray(nu)
