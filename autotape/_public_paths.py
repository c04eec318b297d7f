"""Makes new pickles name only public paths, so that they still open after files have moved."""

import inspect
from typing import Any

from autotape import distributed, errors, fft, linalg, nn, random, special, testing
from autotape.debug.explanation import Explanation
from autotape.gradients.registry import Entry, not_differentiable
from autotape.interface.array_api import _FloatInfo, _Info
from autotape.models.lifted.model import LiftedModel
from autotape.models.lifted.store import Store
from autotape.ops.linalg.determinants import SlogdetResult
from autotape.ops.linalg.eigen import EighResult, EigResult
from autotape.ops.linalg.least_squares import LstsqResult
from autotape.ops.linalg.qr import QRResult
from autotape.ops.linalg.svd import SVDResult
from autotape.ops.sorting.sets import UniqueAll, UniqueCounts, UniqueInverse
from autotape.runtime.control import Stats
from autotape.runtime.convert import from_host
from autotape.runtime.variable import StateVariable
from autotape.support.naming import publish, publish_methods, publish_under
from autotape.transforms.tracing.inspection import TracedProgram

_SUBMODULES = (distributed, errors, fft, linalg, nn, random, special, testing)


def assign_public_paths(top: dict[str, Any]) -> None:
    """`top` is the globals of `autotape`. What is both there and in a submodule is named there."""
    namespaces = [top, *map(vars, _SUBMODULES)]
    modules = tuple(namespace["__name__"] for namespace in namespaces)
    for namespace in namespaces:
        names = namespace.get("__all__", namespace)
        publish({name: namespace[name] for name in ["__name__", *names]}, modules)
    publish({name: top[name] for name in ("__name__", "__array_namespace_info__")}, modules)
    for cls in [*top.values(), random.Generator]:
        if inspect.isclass(cls) and cls.__module__ in modules:
            publish_methods(cls, modules)

    # Pickles hold these paths too, so they are as fixed as the public names are.
    publish_under(top["asarray"], from_host)
    publish_under(top["Tape"].explain, Explanation)
    publish_under(top["GradientRegistry"].register, Entry, not_differentiable)
    publish_under(top["function"], TracedProgram)
    publish_under(top["lift_model"], LiftedModel, Store, StateVariable)
    publish_under(top["stats"], Stats)
    publish_under(top["finfo"], _FloatInfo)
    publish_under(top["__array_namespace_info__"], _Info)
    publish_under(top["unique_all"], UniqueAll)
    publish_under(top["unique_counts"], UniqueCounts)
    publish_under(top["unique_inverse"], UniqueInverse)
    publish_under(linalg.eig, EigResult)
    publish_under(linalg.eigh, EighResult)
    publish_under(linalg.lstsq, LstsqResult)
    publish_under(linalg.qr, QRResult)
    publish_under(linalg.slogdet, SlogdetResult)
    publish_under(linalg.svd, SVDResult)
