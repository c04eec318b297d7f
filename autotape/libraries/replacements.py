"""What a twin calls in place of Python's own functions, such as `float` and those of `math`."""

import ast
import cmath
import contextlib
import decimal
import fractions
import functools
import itertools
import json
import math
import operator
import statistics
import threading
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

import autotape.cmath
import autotape.math
from autotape.errors import CutGradientError
from autotape.libraries import classes, digests, refusals, texts
from autotape.libraries.compiled import call_compiled
from autotape.libraries.mirrors import Redirect, for_function
from autotape.libraries.rounding import rounding
from autotape.libraries.values import holds_ours, is_recorded
from autotape.numpy._arrays.conversion import array
from autotape.numpy._arrays.python_numbers import as_complex, as_float
from autotape.numpy._arrays.stand_ins import StandIn
from autotape.numpy._arrays.subclasses import super_of
from autotape.support.location import user_location

Function = Callable[..., Any]
_ARITHMETIC = "add divmod floordiv mod mul pow sub truediv".split()


def taking_a_function(real: Function, redirect: Redirect, at: int = 0) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs.get("target") is not None:
            kwargs["target"] = redirect(kwargs["target"])
        return real(*[redirect(x) if i == at else x for i, x in enumerate(args)], **kwargs)

    return call


def _mirrored(real: ModuleType, own: ModuleType) -> dict[Any, Any]:
    names = [name for name, value in vars(real).items() if callable(value) and name[0] != "_"]
    return {getattr(real, name): getattr(own, name) for name in names}


def parent(cls: type, instance: Any) -> Any:
    """`super()`."""
    if issubclass(type(instance), StandIn):
        return super_of(cls, instance)
    if isinstance(instance, type) and issubclass(instance, StandIn):  # In `__new__`
        return super_of(cls, instance)
    return super(cls, instance)


def _super(*args: Any) -> Any:
    return parent(*args) if len(args) == 2 else super(*args)


def _float_method(name: str, is_reflected: bool) -> tuple[Function, Function]:
    """`float.__mul__` or the like, which takes only Python's own numbers, and its replacement."""
    real = getattr(float, f"__{'r' * is_reflected}{name}__")
    function = getattr(operator, name, divmod)

    def method(*args: Any) -> Any:
        if not holds_ours(args):
            return real(*args)
        if not all(classes.is_instance(x, int | float) for x in args):
            return NotImplemented
        return function(*map(as_float, args[::-1] if is_reflected else args))

    return real, method


def _statistic(real: Function, function: Function, **options: int) -> tuple[Function, Function]:
    """One of `statistics`, which computes with fractions, and its replacement."""

    def call(data: Any, *args: Any, **kwargs: Any) -> Any:
        data = list(data)
        if args or kwargs or len(data) <= options.get("ddof", 0) or not is_recorded(data):
            return call_compiled(real, (data, *args), kwargs)
        return as_float(function(array(data), **options))

    return real, call


def new_number(real: Function) -> Function:
    """For what makes an instance of a subclass of `float`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_recorded(args[-1:]):
            raise CutGradientError(
                f"At {user_location()}, a recorded value goes into a subclass of float, which can "
                "hold only a plain number. Use the library's functions that work on plain floats "
                "or arrays, or pass x.numpy() if no gradient is meant."
            )
        return real(*args, **kwargs)

    return call


def replacements(redirect: Redirect) -> dict[Any, Any]:
    return {
        float: as_float,
        float.__new__: new_number(float.__new__),
        complex: as_complex,
        isinstance: classes.is_instance,
        type: classes.type_of,
        super: _super,
        hasattr: classes.has_attribute,
        getattr: classes.get_attribute,
        round: rounding(round),
        **{real: rounding(for_function(real, redirect)) for real in (np.round, np.around)},
        **{real: texts.writing_text(real) for real in (str, repr, format)},
        **{
            real: texts.parsing(real, call_compiled)
            for real in (decimal.Decimal, fractions.Fraction, json.loads, ast.literal_eval)
        },
        **dict(_float_method(name, side) for name in _ARITHMETIC for side in (False, True)),
        **dict(_float_method(name, False) for name in ("abs", "neg", "pos")),
        **dict(_statistic(real, np.mean) for real in (statistics.mean, statistics.fmean)),
        **dict([_statistic(statistics.pvariance, np.var), _statistic(statistics.pstdev, np.std)]),
        **dict([_statistic(statistics.variance, np.var, ddof=1)]),
        **dict([_statistic(statistics.stdev, np.std, ddof=1)]),
        threading.Thread: taking_a_function(refusals.Thread, redirect, 1),
        contextlib.suppress: refusals.suppress,
        itertools.accumulate: taking_a_function(itertools.accumulate, redirect, 1),
        **{
            real: taking_a_function(real, redirect)
            for real in (map, functools.reduce, itertools.starmap)
        },
        **digests.REPLACEMENTS,
        **_mirrored(math, autotape.math),
        **_mirrored(cmath, autotape.cmath),
    }
