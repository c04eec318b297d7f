"""What stands for one of SciPy's distributions, and for its frozen form."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.stats

from autotape.ir.caches import UNBOUNDED, memoized
from autotape.numpy._arrays.conversion import asarray, unwrapped
from autotape.numpy._arrays.host import (
    adopted,
    is_plain,
    require_unrecorded,
    run_numpy,
    substituted,
    value_of,
)
from autotape.numpy._arrays.stand_ins import StandIn, converts
from autotape.scipy._scientific.distributions import (
    continuous,
    discrete,
    draws,
    entropies,
    multivariate,
)
from autotape.scipy._scientific.formulas import require_known
from autotape.scipy._scientific.subclasses import known_class

Function = Callable[..., Any]
_VERSIONS: Mapping[str, Mapping[str, Function]] = (
    continuous.VERSIONS | discrete.VERSIONS | multivariate.VERSIONS
)


_OF_SEVERAL_VARIABLES: Mapping[tuple[str, str], Function] = {
    ("dirichlet", "entropy"): entropies.dirichlet,
    ("dirichlet", "rvs"): draws.dirichlet,
    ("multivariate_normal", "rvs"): draws.multivariate_normal,
}

# SciPy's frozen classes have no public names.
_UNIVARIATE = {
    scipy.stats.rv_continuous: type(scipy.stats.norm()),
    scipy.stats.rv_discrete: type(scipy.stats.poisson(1)),
}
# For each frozen class of several variables, its name, and the attributes that are its parameters
_PARAMETERS = {
    type(scipy.stats.multivariate_normal()): ("multivariate_normal", "mean", "cov_object"),
    type(scipy.stats.dirichlet([1, 1])): ("dirichlet", "alpha"),
    type(scipy.stats.multinomial(1, [1.0])): ("multinomial", "n", "p"),
}


def _version(name: str, method: str) -> Function | None:
    is_univariate = isinstance(
        getattr(scipy.stats, name), scipy.stats.rv_continuous | scipy.stats.rv_discrete
    )
    if is_univariate and method in ("entropy", "rvs"):
        return functools.partial((draws if method == "rvs" else entropies).univariate, name)
    return _OF_SEVERAL_VARIABLES.get((name, method)) or _VERSIONS.get(name, {}).get(method)


def _method(name: str, real: Function, version: Function | None, held: Any = ()) -> Function:
    """SciPy's method, or `version` if an argument or one of the `held` values is being recorded."""

    def method(*args: Any, **kwargs: Any) -> Any:
        if version is None or is_plain((args, kwargs, held)):
            require_unrecorded(f"SciPy's {name}", (args, kwargs, held))
            return run_numpy(real, args, kwargs)
        with np.errstate(all="ignore"):  # NumPy computes on the constants, masked ones included.
            return unwrapped(asarray(version(*args, **kwargs)))

    return method


class Distribution(StandIn):
    """One of SciPy's distributions, on `autotape.numpy`'s arrays."""

    __module__ = "autotape.scipy.stats"

    def __init__(self, name: str) -> None:
        real = getattr(scipy.stats, name)
        vars(self).update(_name=name, _real=real, __doc__=real.__doc__)

    @property
    def _stands_for(self) -> type:
        return type(self._real)

    # SciPy's functions check the class of a distribution that they are given.
    __class__: Any = _stands_for

    def _arrays(self) -> Any:
        return ()

    def _exported(self) -> Any:
        return self._real

    def __getattr__(self, name: str) -> Any:
        value = getattr(self._real, name)
        if name[0] == "_" or not callable(value):
            return value
        if name == "freeze":
            return self.__call__
        method = _method(f"{self._name}.{name}", value, _version(self._name, name))
        vars(self)[name] = functools.wraps(value, updated=())(method)
        return method

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real, name, value)

    def __call__(self, *args: Any, **kwds: Any) -> "Frozen":
        return Frozen(self, args, kwds)

    def __dir__(self) -> list[str]:
        return dir(self._real)

    def __reduce__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<autotape.scipy.stats.{self._name}>"


class Frozen(StandIn):
    """A distribution with its parameters. Each call reads them anew, so a later tape sees them."""

    _autotape_data = ("args", "kwds")  # What a walk of a closure looks at

    def __init__(self, dist: Distribution, args: tuple, kwds: dict[str, Any]) -> None:
        vars(self).update(dist=dist, args=args, kwds=kwds, _made=None, _made_of=[])
        if is_plain((args, kwds)):
            self._exported()  # It checks the parameters.

    @property
    def _stands_for(self) -> type:
        for generic, frozen in _UNIVARIATE.items():
            if isinstance(self.dist._real, generic):
                return frozen
        return type(self._exported())

    def _arrays(self) -> Any:
        return self.args, self.kwds

    def _exported(self) -> Any:
        """SciPy's frozen distribution, made again if a parameter's values have changed."""
        values: list[Any] = []

        def copied(x: Any) -> Any:
            values.append(np.array(value_of(x)))
            return values[-1].copy()[()]

        args, kwds = substituted((self.args, self.kwds), copied)
        if self._made is None or not all(map(np.array_equal, values, self._made_of)):
            made = self.dist._real(*args, **kwds)
            if self._made is not None:  # Or a seed would give the same draws again.
                made.random_state = self._made.random_state
            vars(self).update(_made=made, _made_of=values)
        return self._made

    def __getattr__(self, name: str) -> Any:
        if name[0] == "_":
            raise AttributeError(name)
        if name == "random_state":
            return self._exported().random_state
        label, held = f"{self.dist._name}.{name}", (self.args, self.kwds)
        version = _version(self.dist._name, name)
        if version is None:
            require_unrecorded(f"SciPy's {label}", held)
            if not callable(value := getattr(self._exported(), name)):
                return adopted(value)

        def real(*args: Any, **kwargs: Any) -> Any:
            return getattr(self._exported(), name)(*args, **kwargs)

        recorded = self._drawn if name == "rvs" else functools.partial(self._recorded, name)
        return _method(label, real, version and functools.partial(recorded, version), held)

    def _drawn(self, version: Function, *args: Any, **kwargs: Any) -> Any:
        """From the generator of SciPy's frozen distribution, which has the seed."""
        require_known(f"{self.dist._name}.rvs", self.args, self.kwds)
        options = inspect.signature(self._exported().rvs).bind(*args, **kwargs).arguments
        if options.get("random_state") is None:
            options["random_state"] = self._exported().random_state
        parameters = inspect.signature(self.dist._real.__call__).bind(*self.args, **self.kwds)
        for name in ("seed", "allow_singular", "maxpts", "abseps", "releps", "kwargs"):
            parameters.arguments.pop(name, None)
        return version(*parameters.args, **parameters.kwargs, **options)

    def _recorded(self, name: str, version: Function, *args: Any, **kwargs: Any) -> Any:
        if len(args) + len(kwargs) != (name != "entropy"):
            raise TypeError(f"{self!r} takes its parameters when it is made, and not in a method.")
        return version(*args, *kwargs.values(), *self.args, **self.kwds)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._exported(), name, value)

    def __reduce__(self) -> tuple:
        return functools.partial(self.dist, **self.kwds), self.args, vars(self)

    def __repr__(self) -> str:
        return f"<frozen autotape.scipy.stats.{self.dist._name}>"


@memoized("SciPy's distributions", UNBOUNDED)
def distribution(name: str) -> Distribution:
    """Always the same object for a name, since pickle finds it by that name."""
    return Distribution(name)


def distributions() -> dict[str, Distribution]:
    """One for each of SciPy's."""
    found = {name: getattr(scipy.stats, name) for name in scipy.stats.__all__}
    return {
        name: distribution(name)
        for name, value in found.items()
        if hasattr(value, "rvs") and not isinstance(value, type)
    }


_NAMES = {type(each._real): name for name, each in distributions().items()}


def _named_like(real: Any) -> Distribution | None:
    """Freezing makes a new instance of a distribution's class. So may a user, with other bounds."""
    if (name := _NAMES.get(type(real))) is None:
        return None
    own = getattr(scipy.stats, name)
    is_alike = all(getattr(real, end, None) == getattr(own, end, None) for end in "ab")
    return distribution(name) if is_alike else None


@converts(*_NAMES)
def _of_distribution(real: Any) -> Distribution | None:
    found = _named_like(real)
    return found if found is not None and found.random_state is real.random_state else None


@converts(*_UNIVARIATE.values(), *_PARAMETERS)
def _of_frozen(real: Any) -> Frozen | None:
    known, dist = known_class(real, [*_UNIVARIATE.values(), *_PARAMETERS]), None
    if known in _PARAMETERS:
        name, *parameters = _PARAMETERS[known]
        dist, args, kwds = distribution(name), tuple(getattr(real, x) for x in parameters), {}
    elif known is not None:
        dist, args, kwds = _named_like(real.dist), real.args, real.kwds
    if dist is None:
        return None
    frozen = object.__new__(Frozen)
    vars(frozen).update(dist=dist, args=args, kwds=kwds, _made=real, _made_of=[])
    return frozen
