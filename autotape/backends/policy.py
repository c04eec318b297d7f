"""Picks the backend for a graph: it is run step by step until compiling it would have paid.

Each run adds the time that a program would have saved to a fund, and the graph compiles once the
fund covers the price. That costs 2 to 3 times the best choice at most. Times are estimated from
counts and never measured, so a rerun of a script makes the same choices, and gives the same bits.
A long compilation runs in the background for a further count of runs, so that no step waits.
At the switch both tiers run once, and a graph whose results would change stays interpreted.
"""

import dataclasses
import functools
import math
from collections.abc import Hashable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from autotape import core
from autotape.backends import background, compile_log, costs, in_flight
from autotape.backends.agreement import disagreement
from autotape.backends.failure import Failure
from autotape.backends.forking import Process
from autotape.backends.interface import Runner, counts
from autotape.backends.interpreter.backend import Code, code_of
from autotape.backends.pieces import in_pieces, is_too_wide, piece_starts
from autotape.backends.platforms import can_interpret, platform_of
from autotape.backends.recurring import note_compilation
from autotape.backends.reuse import Handover
from autotape.backends.xla import kernel_by_kernel, whole_graph
from autotape.backends.xla.callbacks import HostCalls, can_call_back, claim_host_error
from autotape.backends.xla.loops.rolling import roll
from autotape.backends.xla.meshes import Meshes, reads_mesh
from autotape.errors import OutOfRangeError
from autotape.ir.caches import Cache, Sightings
from autotape.ir.call import Call
from autotape.ir.graph import Composite, Graph, can_run_again, single_step, weight_of

# A graph is searched for loops, which sets its price, once a program would have saved
# this many times the cost of searching.
SAVINGS_BEFORE_PRICING = 2
# A run takes at least twice what a program would save on it, so this covers the time of compiling.
SAVINGS_WHILE_COMPILING = 0.5
# Kernels serve every later graph, and a program only its own. So the cost of compiling a kernel
# argues for a program in this many graphs, and the kernel is then compiled after all.
GRAPHS_WHILE_NEW = 3
# A user's kernel that costs this much to compile is a whole model, or its gradient. Its loop would
# later compile it again inside a program. So the program comes first, if the kernels alone would
# cost one part in MODELS_SHARE of it.
MIN_MODEL_PRICE, MODELS_SHARE = 300_000, 5
_MIN_WEIGHT, _PROGRAM_WEIGHT = 100, 2000  # Of an account, in steps

_accounts: Cache["_Account"] = Cache("accounts of graphs", 256 * _PROGRAM_WEIGHT)
_sightings = Sightings("graphs seen once")
# By the graph with its loops rolled, so that logs which differ in their loops' lengths pay together
_funds: Cache["_Fund"] = Cache("funds for programs", 256 * _PROGRAM_WEIGHT)
_graphs_with_kernel: Cache[int] = Cache("uses of new kernels", 8192)


def run_graph(
    graph: Graph,
    inputs: Sequence[Any],
    mode: str,
    handover: Handover | None = None,
    interpret: Runner | None = None,
) -> list[Any]:
    """The values of the graph's outputs, with a `Failure` for each that could not be computed.

    `mode` "compiled" compiles it at once, "interpreted" never does, and "deferred" by the fund.
    A log passes `interpret`, which runs its own steps in the interpreter's place.
    """
    on_mesh = Meshes.in_use and reads_mesh(graph, inputs)
    key = (graph, "on a mesh") if on_mesh else graph
    account = _accounts.get(key)
    if account is None:
        account = _Account(graph, key, on_mesh)
        if _sightings.is_repeat(graph.fingerprint()):
            account.keep()
    compiled = counts["compilations"] + counts["kernel_compilations"]
    mode = mode if Process.can_compile else "interpreted"
    if account.runs_ahead or in_flight.unconfirmed:
        run = in_flight.run_ahead if account.runs_ahead else in_flight.run_and_wait
        results = run(graph, inputs, functools.partial(account.run, mode=mode, handover=handover))
    else:
        results = account.run(inputs, mode, handover, interpret)
    if counts["compilations"] + counts["kernel_compilations"] != compiled:
        note_compilation(graph)
    return results


def is_new(calls: Sequence[Call]) -> bool:
    """Whether these calls, which NumPy can run, come for the first time, and so need no account."""
    if not math.isfinite(sum(map(core.saving, calls))):
        return False
    return not _sightings.is_repeat((len(calls), sum([call.serial for call in calls])))


def may_compile(call: Call) -> bool:
    """Whether a composite call could ever pay for a program, under the present settings."""
    if not can_interpret() or Meshes.in_use or in_flight.unconfirmed:
        return True
    return core.saving(call) > costs.of_calling_a_program(len(call.inputs) + len(call.outputs))


def compiles_its_log(call: Call) -> bool:
    """Whether a log with this user's kernel, and its gradient, may be a program from the start."""
    is_large = 2 * costs.of_compiling_a_step(call) >= MIN_MODEL_PRICE
    return is_large and can_interpret() and math.isinf(core.saving(call))


def gains_much(call: Composite) -> bool:
    """Whether a program would save more on it than the overhead of the core's loop."""
    if not may_compile(call):
        return False
    if not can_interpret() or math.isinf(core.saving(call)):
        return True
    code = code_of(call)
    return code.saving_per_run > costs.NATIVE_STEP * code.steps


def run_call(call: Call, values: Sequence[Any], mode: str) -> list[Any]:
    """Runs one call now, or raises. In "eager" mode it runs kernel by kernel."""
    if in_flight.unconfirmed and (mode == "eager" or type(call) is not Composite):
        values = [in_flight.confirmed(value) for value in values]
    if not Process.can_compile and not call.op.run_on_host:
        results = run_graph(single_step(call), values, mode)
    elif type(call) is not Composite:
        results = kernel_by_kernel.run_kernel(call, *values)
    elif mode == "eager":
        results = kernel_by_kernel.prepare(call.graph.flattened())(values)
    elif mode != "compiled" and not may_compile(call):
        results = code_of(call)(values)
    else:
        results = run_graph(single_step(call), values, mode)
    for result in results:
        if type(result) is Failure:
            raise result.error()
    return results


class _Stepwise:
    """A graph's runner until it compiles: the interpreter on a CPU, or else kernel by kernel."""

    def __init__(self, graph: Graph, interprets: bool) -> None:
        self.run: Runner
        code = Code(graph) if interprets else None
        if code is not None and not code.is_placed:
            self.run, self.steps, self.kernels = code, code.steps, code.compiled_calls
            self.saving = code.saving_per_run - costs.EXPORTING_A_STEP * len(graph.steps)
            if self.saving > 0 and not self.kernels:
                flat = graph.flattened()
                self.saving -= costs.of_fresh_memory(flat)
                gains_little = self.saving < costs.least_worthwhile_saving(flat)
                if gains_little and costs.of_compiling(flat) >= background.MIN_PRICE:
                    self.saving = 0
        else:
            flat = graph.flattened()
            calls = list(flat.calls())
            self.run = kernel_by_kernel.prepare(flat)
            self.steps, self.kernels = len(calls), set(calls)
            self.saving = costs.KERNEL_CALL * (len(calls) - 1)

    def can_be_compared(self) -> bool:
        """Whether it interprets, and one more run would neither compile nor be noticed."""
        return type(self.run) is Code and all(
            call in kernel_by_kernel.kernels and can_run_again(call) for call in self.kernels
        )

    def cost_of_new_kernels(self) -> float:
        new = of_users = 0.0
        for call in self.kernels:
            graphs = _graphs_with_kernel.get(call) or 0
            if call not in kernel_by_kernel.kernels and graphs < GRAPHS_WHILE_NEW:
                _graphs_with_kernel.put(call, graphs + 1)
                new += costs.COMPILING_A_KERNEL + costs.PER_COMPILED_STEP * (call.weight - 1)
                of_users += costs.of_compiling_a_step(call) if call.op.traits.traced_once else 0
        has_model = type(self.run) is Code and of_users >= MIN_MODEL_PRICE
        return new + (MODELS_SHARE * of_users if has_model else 0)


@dataclasses.dataclass
class _Fund:
    total: float = 0.0
    agrees: bool | None = None  # Whether its program gave the interpreter's results, once compared


class _Offer:
    """What a graph would be compiled as, and at what price."""

    def __init__(self, graph: Graph) -> None:
        flat = graph.flattened()
        self._rolled = roll(flat)
        self.graph = flat if self._rolled is None else self._rolled.graph
        self.price = costs.of_compiling(self.graph)
        if is_too_wide(self.graph) and platform_of().interprets:
            self.price = float("inf")
        self.fund = _funds.get(self.graph) or _funds.put(
            self.graph, _Fund(), _MIN_WEIGHT + len(self.graph.steps)
        )
        self.is_slow_to_compile = self.price >= background.MIN_PRICE
        if self.graph in whole_graph.programs:
            self.fund.total, self.is_slow_to_compile = self.price, False

    def accept(self) -> Runner:
        if starts := piece_starts(self.graph):
            run = in_pieces(self.graph, starts, whole_graph.prepare)
        else:
            run = whole_graph.prepare(self.graph)
        if (rolled := self._rolled) is None:
            return run
        return lambda inputs, handover=None: run(rolled.inputs(inputs), handover)


def _needs_kernels(graph: Graph, on_mesh: bool) -> bool:
    """Whether it cannot be a program: one would gather sharded arrays, or call back in vain."""
    for call in graph.calls():
        if (on_mesh and call.is_placed) or (call.effects.calls_host and not can_call_back()):
            return True
    return False


class _Account:
    """How one graph runs, and what that has cost so far."""

    def __init__(self, graph: Graph, key: Hashable, on_mesh: bool) -> None:
        self._graph, self._key = graph, key
        self.runs_ahead = platform_of().runs_ahead and in_flight.can_run_ahead(graph)
        self._interprets = can_interpret() and not on_mesh
        self._never_compiles = not self._interprets and _needs_kernels(graph, on_mesh)
        self._stepwise: _Stepwise | None = None
        self._forgone = 0.0  # Until it has an offer, whose fund then takes this over
        self._offer: _Offer | None = None
        self._program: Runner | None = None
        self._compiling: Future | None = None
        self._is_paid = False  # If not, a program that another mode compiled is left unused.

    def keep(self, weight: int = _MIN_WEIGHT) -> None:
        _accounts.put(self._key, self, weight + weight_of(self._graph.steps))

    def run(
        self,
        inputs: Sequence[Any],
        mode: str,
        handover: Handover | None,
        interpret: Runner | None = None,
    ) -> list[Any]:
        if self._never_compiles:
            mode = "interpreted"
        if mode == "interpreted" or not (mode == "compiled" or self._is_paid or self._pay(inputs)):
            return self._run_stepwise(inputs, interpret)
        program, stepwise, offer = self._program, self._stepwise, self._offer
        if program is None:
            program = self._program = (offer or _Offer(self._graph)).accept()
            self.keep(_PROGRAM_WEIGHT)
        self._stepwise = None
        if mode != "compiled" and stepwise and offer and offer.fund.agrees is None:
            if stepwise.can_be_compared():
                return self._switch(stepwise, program, offer.fund, inputs, interpret)
        return self._run_program(program, inputs, handover)

    def _switch(
        self,
        stepwise: _Stepwise,
        program: Runner,
        fund: _Fund,
        inputs: Sequence[Any],
        interpret: Runner | None,
    ) -> list[Any]:
        """Runs both tiers. XLA flushes subnormal numbers, and may have rewrites yet unknown."""
        expected, results = stepwise.run(inputs), self._run_program(program, inputs, None)
        if Failure in map(type, [*expected, *results]):
            return results
        difference = disagreement(expected, results)
        fund.agrees = difference is None
        if fund.agrees:
            return results
        if compile_log.is_on():
            compile_log.report("Staying interpreted", f"the program gave other {difference}")
        self._is_paid, self._stepwise = False, stepwise
        return self._run_stepwise(inputs, interpret)

    def _run_stepwise(self, inputs: Sequence[Any], interpret: Runner | None) -> list[Any]:
        run = self._step_by_step().run
        return (interpret or run)(inputs) if type(run) is Code else run(inputs)

    def _run_program(
        self, program: Runner, inputs: Sequence[Any], handover: Handover | None
    ) -> list[Any]:
        made = HostCalls.made
        try:
            return program(inputs, handover)
        except Exception as error:
            if HostCalls.made != made and any(c.effects.acts for c in self._graph.calls()):
                # A second run would repeat what the host ops did.
                of_host = claim_host_error(error)
                if of_host is None:
                    raise
                raise of_host from of_host.__cause__
            if type(error) is OutOfRangeError:
                if any(call.effects.collectives for call in self._graph.calls()):
                    raise  # The other processes would not join a second run.
                return self._step_by_step().run(inputs)
            if compile_log.is_on():
                compile_log.report("Running op by op", f"the program failed with {error!r}")
            # This finds the op at fault, and saves every value that does not depend on it.
            return kernel_by_kernel.prepare(self._graph.flattened())(inputs)

    def _step_by_step(self) -> _Stepwise:
        stepwise = self._stepwise
        if stepwise is None:
            stepwise = self._stepwise = _Stepwise(self._graph, self._interprets)
        return stepwise

    def _pay(self, inputs: Sequence[Any]) -> bool:
        """Adds what a program would save on the coming run. Gives whether it is now paid for."""
        stepwise = self._step_by_step()
        new_kernels = stepwise.cost_of_new_kernels() if stepwise.kernels else 0
        offer = self._offer
        if offer is None:
            self._forgone += stepwise.saving
            threshold = SAVINGS_BEFORE_PRICING * costs.of_finding_loops(stepwise.steps)
            if self._forgone + new_kernels < threshold:
                return False
            offer = self._offer = _Offer(self._graph)
            offer.fund.total += self._forgone
        elif stepwise.saving > 0:
            offer.fund.total += stepwise.saving
        self._is_paid = offer.fund.total + new_kernels >= offer.price
        self._is_paid &= offer.fund.agrees is not False
        if self._is_paid and offer.is_slow_to_compile and not new_kernels:
            if stepwise.can_be_compared():
                self._is_paid = self._has_waited(offer, inputs)
        return self._is_paid

    def _has_waited(self, offer: _Offer, inputs: Sequence[Any]) -> bool:
        """Starts to compile. The switch follows after a count of runs that should cover that."""
        if self._compiling is None:
            program = self._program = offer.accept()
            copies = [np.array(x) if hasattr(x, "shape") else x for x in inputs]
            self._compiling = background.start(lambda: bool(program(copies)))
            self.keep(_PROGRAM_WEIGHT)
        if offer.fund.total < (1 + SAVINGS_WHILE_COMPILING) * offer.price:
            return False
        self._compiling.result()
        return True
