"""Tells the user why a function is being traced again."""

from typing import Any

import jax

from autotape.backends import compile_log
from autotape.ir.spec import Spec
from autotape.support.location import warn_user

TRACES_BEFORE_WARNING = 5


class Retracing:
    def __init__(self, name: str, positional: list[str]) -> None:
        self._name = name
        self._positional = positional
        self._trace_count = 0
        self._last_signature: dict[str, Any] = {}

    @property
    def is_repeated(self) -> bool:
        return self._trace_count >= TRACES_BEFORE_WARNING

    def note(self, positions: tuple[tuple, dict[str, Any]], signature: list[Any]) -> None:
        args, kwargs = positions
        names = [*self._positional, *(f"#{i}" for i in range(len(self._positional), len(args)))]
        by_name = {
            name: jax.tree.map(lambda position: [signature[position]], nest)
            for name, nest in (dict(zip(names, args, strict=False)) | kwargs).items()
        }
        last, self._last_signature = self._last_signature, by_name
        self._trace_count += 1
        if compile_log.is_on():
            cause = "it is the first call" if self._trace_count == 1 else _changes(last, by_name)
            compile_log.report(f"Tracing {self._name}", cause)
        if self._trace_count == TRACES_BEFORE_WARNING:
            changed = [name for name in by_name | last if by_name.get(name) != last.get(name)]
            cause = (
                f"the argument {', '.join(map(repr, changed))} changed its shape, dtype or static "
                "value. Pass numbers that change as arrays or floats, and pad to a few shapes"
                if changed
                else "a rule, a setting, or a global, attribute or array that it reads changed, or "
                "it draws from NumPy's generators. Pass what changes as an argument, and draw "
                "from at.random"
            )
            warn_user(
                f"{self._name} was traced {self._trace_count} times, last because {cause}.",
                UserWarning,
            )


def _changes(old: dict[str, Any], new: dict[str, Any]) -> str:
    """How two calls' signatures differ, by argument name."""
    changes = []
    for name in new | old:
        if old.get(name) != new.get(name):
            before, after = (
                [leaf for leaf in jax.tree.leaves(signature.get(name)) if isinstance(leaf, Spec)]
                for signature in (old, new)
            )
            pairs = [(a, b) for a, b in zip(before, after, strict=False) if str(a) != str(b)]
            how = "from {} to {}".format(*pairs[0]) if pairs else "its static value or its layout"
            changes.append(f"the argument {name!r} changed {how}")
    return "; ".join(changes) or "a rule, a setting or something that it reads changed"
