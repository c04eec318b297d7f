"""The reverse sweep: visits a tape's nodes from the last to the first, and runs each one's rule."""

from collections.abc import Iterable, Sequence
from typing import Any, Protocol

from autotape.core.reference.tapes import Node, Nodes, Role, Skeleton


class Rules(Protocol):
    """What the sweep asks of its caller."""

    def terms(
        self, node: Node, plan: Any, saved: Any, given: dict[int, Any], wanted: Sequence[bool]
    ) -> Iterable[tuple[int, Any]]:
        """Runs a rule on its outputs' gradients, by position. Gives `(input's position, term)`."""

    # By a node's index, for those whose rules need guards: a tensor that is 0 where it is masked
    reaches: dict[int, Any]

    def add(self, total: Any, term: Any) -> Any:
        """The sum, as a tensor. `total` is None for the first term."""

    def narrowed(self, total: Any, spec: Any) -> Any:
        """A finished sum as the gradient of a tensor with this spec, since sums may be wider."""

    # If this is true, `reached(node, gradient)` sees each finished gradient, and gives another.
    watches: bool

    # The compiled core also replays a BUILT_IN plan's rule, once it has come up often
    # enough. `template(plan, gradient's spec, spec of the first input's total or None, spec of the
    # node's reach or None, wanted)` gives None if the rule cannot be traced. Otherwise it gives a
    # `Template`; the input that each of its outputs is a term for; some Python ints; and whether
    # its term for the first input includes that input's total. The template takes the saved values,
    # the gradient, the total if it is included, the reach if there is one, and the ints. It is used
    # again only in the same `context`, and never in None.
    context: Any
    # If this is true, the compiled core calls a plan's `formulas` itself in place of `terms`, and
    # `fitted(plan, position, result)` makes a term of a result that lacks its input's spec.
    is_plain: bool


def sweep(
    tape: Nodes,
    skeleton: Skeleton,
    seeds: Iterable[tuple[int, Any]],
    sources: Iterable[int],
    rules: Rules,
    consume: bool,
) -> dict[int, Any]:
    """The gradient of each source that gets one. Seeds and sources name nodes by their indices.

    With `consume`, each node's saved values are freed once the sweep has passed it.
    """
    keys, sources = skeleton.keys(), set(sources)
    needed: set[int] = set()  # The sources, and what depends on them through differentiable ops
    for plan, index, *parents in keys:
        if index in sources or plan.role == Role.FOREIGN:
            needed.add(index)
        elif plan.role != Role.CUT and not needed.isdisjoint(parents):
            needed.add(index)

    totals: dict[int, Any] = {}  # The sum of the terms that a node has been given so far
    of_outputs: dict[int, dict[int, Any]] = {}  # For an op with a node of its own, by position
    found = {}

    def add(terms: Iterable[tuple[int, Any]]) -> None:
        for index, term in terms:
            totals[index] = rules.add(totals.get(index), term)

    def visit(node: Node, plan: Any, index: int, *parents: int) -> None:
        wanted = [parent in needed for parent in parents]
        if index in totals:  # Every later node has added its term by now.
            if plan.role == Role.FOREIGN:
                raise plan.error()
            gradient = rules.narrowed(totals.pop(index), node._home().spec)
            if rules.watches:
                gradient = rules.reached(node, gradient)  # type: ignore[attr-defined]
            if index in sources:
                found[index] = gradient
            if plan.role == Role.OUTPUT:
                of_outputs.setdefault(parents[0], {})[plan.position] = gradient
                return
            if True not in wanted or node.plan is None:
                return
            given = {0: gradient}
        elif (given := of_outputs.pop(index, {})) == {}:
            return
        terms = rules.terms(node, plan, node.saved, given, wanted)
        add([(parents[position], term) for position, term in terms])

    add([(index, seed) for index, seed in seeds if index in needed])
    for node, key in zip(reversed(skeleton._nodes), reversed(keys), strict=True):
        if node.plan is not None:  # A rule may have changed the tape.
            visit(node, *key)
            if consume:
                node.keep(())
    return found
