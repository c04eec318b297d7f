"""Trace, cache, replay: runs a piece of Python once, and from then on only the ops that it called.

Backward passes, tangents, traced functions and their gradients all go through `TraceCache`.
"""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Generic, Self, TypeVar

from autotape.ir.caches import Cache
from autotape.ir.graph import Composite, Graph
from autotape.ir.settings import current_settings
from autotape.ir.spec import Spec
from autotape.runtime.convert import from_number
from autotape.runtime.dispatch import execute
from autotape.runtime.state import local
from autotape.runtime.tensor import Tensor, specs_of
from autotape.runtime.trace import ClosedTrace


def context_key() -> Hashable:
    """All that can change which ops a piece of Python calls, besides its own arguments."""
    state = local.state
    return current_settings(), state.open_axes, state.observer and state.observer.key()


class Traced:
    """What tracing gave. `dependencies` each have a `_version`, and a new one makes this stale."""

    weight = 1  # Its share of the cache's capacity

    def __init__(self, dependencies: Iterable[Any] = ()) -> None:
        self._versions = [(each, each._version) for each in dependencies]

    def is_current(self) -> bool:
        for each, version in self._versions:
            if each._version != version:
                return False
        return True

    def for_later_calls(self) -> Self | None:
        """What to cache: None if it holds for this call only."""
        return self


Result = TypeVar("Result", bound=Traced)


class TraceCache(Generic[Result]):
    def __init__(self, name: str, capacity: int) -> None:
        self._known: Cache[Result] = Cache(name, capacity)

    def get(self, key: Hashable, trace: Callable[[], Result]) -> Result:
        """What `trace()` gives, or gave for the same key in the same context."""
        key = key, context_key()
        traced = self._known.get(key)
        if traced is None or not traced.is_current():
            traced = trace()
            if (lasting := traced.for_later_calls()) is not None:
                self._known.put(key, lasting, lasting.weight)
        return traced

    def last(self, key: Hashable) -> Result | None:
        """What is cached for the key in this context, even if it is stale."""
        return self._known.get((key, context_key()))


class Replay(Traced):
    """A pure function of the engine's own, from tensors to tensors or Nones, as one call."""

    def __init__(
        self,
        name: str,
        graph: Graph,
        specs: Sequence[Spec],
        integers: Iterable[int],
        present: Sequence[bool],
        dependencies: Iterable[Any] = (),
    ) -> None:
        """The graph's inputs have `specs`, and then are `integers`. Its outputs are `present`."""
        super().__init__(dependencies)
        self._integers = list(map(from_number, integers))
        self._present = present
        self._call = Composite(name, graph, (*specs, *specs_of(self._integers)), current_settings())

    @classmethod
    def of(
        cls,
        name: str,
        function: Callable[[list[Any]], Sequence[Tensor | None]],
        specs: Sequence[Spec | None],
    ) -> Self:
        """`function` gets a placeholder for each spec, and None for each None."""
        trace = ClosedTrace()
        arguments = [None if spec is None else trace.placeholder(spec) for spec in specs]
        with trace.active():
            results = function(arguments)
        graph = trace.graph([result for result in results if result is not None]).pruned()
        present = [result is not None for result in results]
        given = [spec for spec in specs if spec is not None]
        return cls(name, graph, given, trace.integers, present, trace.dependencies)

    def __call__(self, inputs: Sequence[Tensor]) -> list[Tensor | None]:
        """`inputs` leave out the Nones."""
        call = self._call
        results = iter(execute(call, [*inputs, *self._integers]) if call.outputs else ())
        return [next(results) if present else None for present in self._present]
