"""What a backend is: something that prepares a graph, and gives a runner for it."""

import collections
from collections.abc import Sequence
from typing import Any, Protocol

from autotape.backends.reuse import Handover
from autotape.ir.graph import Graph

counts: collections.Counter[str] = collections.Counter()  # What `at.stats()` reports


class Runner(Protocol):
    def __call__(self, inputs: Sequence[Any], handover: Handover | None = None, /) -> list[Any]:
        """The values of a graph's outputs. It may overwrite the inputs that `handover` spares."""


class Backend(Protocol):
    """A module with a `prepare` function is one."""

    def prepare(self, graph: Graph, /) -> Runner:
        """Does the work that every run of a flat graph shares."""
