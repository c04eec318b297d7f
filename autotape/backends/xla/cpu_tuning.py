"""How to compile a graph for XLA's CPU backend. Each choice has the measurement behind it."""

import functools
from collections.abc import Callable
from typing import Any

import jax

from autotape.ir.caches import UNBOUNDED, memoized
from autotape.ir.graph import Graph

# The fusion pass recomputes long elementwise chains many times over: without it an unrolled
# 100-step ODE compiles 6x sooner and runs 2x faster. Shorter programs gain from it.
MAX_FUSED_STEPS = 700
# In bytes computed. XLA runs less than this on the calling thread anyway; more is worth a handoff.
INLINE_BYTES = range(2**12, 2**25)
# In bytes returned. A worker thread's heap goes back to the system when such results are freed, and
# faulting it in again doubles the time of a short program, such as max pooling.
INLINE_RESULT_BYTES, MAX_INLINE_BYTES = 2**24, 2**27
MAX_QUICK_KERNEL_BYTES = 2**14
# XLA's older code generator compiles a kernel in 27 ms, not 44. Its code is slower on large arrays.
QUICK_COMPILE = ("xla_cpu_use_fusion_emitters", False)
# Convolutions are left out, and go to Eigen: with 64 channels, YNNPACK's take twice as long.
LIBRARY_FUSIONS = (
    "xla_cpu_experimental_ynn_fusion_type",
    "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
)


def jit_for_cpu(
    function: Callable[..., list[Any]], graph: Graph, may_inline: bool, **jit_options: Any
) -> Any:
    computed = sum(spec.nbytes for call in graph.calls() for spec in call.outputs)
    # JAX's persistent cache does not keep programs with callbacks.
    may_inline = may_inline and not jax.config.values["jax_compilation_cache_dir"]
    if may_inline and _is_inline(graph, computed):
        function = _on_the_calling_thread(function)
    options = dict(filter(_is_accepted, options_for(graph, computed)))
    return jax.jit(function, compiler_options=options, **jit_options)


def _is_inline(graph: Graph, computed_bytes: int) -> bool:
    if computed_bytes in INLINE_BYTES:
        return True
    returned = sum(graph.result_spec(slot).nbytes for slot in graph.outputs if slot >= 0)
    return returned >= INLINE_RESULT_BYTES and computed_bytes < MAX_INLINE_BYTES


def options_for(graph: Graph, computed_bytes: int) -> list[tuple[str, Any]]:
    steps = sum(call.weight for call in graph.calls())
    skipped = ["fusion"] if steps > MAX_FUSED_STEPS else []
    if any(call.op.traits.forbids_merging for call in graph.calls()):
        skipped.append("cse_barrier_expander")  # It drops barriers, and then merges across them.
        # This one makes a small loop into one kernel, where a barrier aborts the process.
        skipped.append("small-while-loop-hoisting")
    options: list[tuple[str, Any]] = [("xla_cpu_prefer_vector_width", 512), LIBRARY_FUSIONS]
    if skipped:
        options.append(("xla_disable_hlo_passes", ",".join(skipped)))
    if steps == 1 and computed_bytes <= MAX_QUICK_KERNEL_BYTES:
        options.append(QUICK_COMPILE)
    return options


@memoized("accepted compiler options", UNBOUNDED)
def _is_accepted(option: tuple[str, Any]) -> bool:
    """Whether this version of XLA compiles with it. A test lists those that it may refuse."""
    try:
        jax.jit(jax.lax.optimization_barrier, compiler_options=dict([option])).lower(0).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True


def _on_the_calling_thread(function: Callable[..., list[Any]]) -> Callable[..., list[Any]]:
    """The caller waits for a program anyway, and a trip to a worker thread costs 0.15 ms.

    JAX runs a program on the calling thread if it was lowered with a callback. XLA removes this
    one, since its result makes no difference.
    """

    @functools.wraps(function)
    def with_dead_callback(*arguments: Any) -> list[Any]:
        first, *rest = function(*arguments)
        unused = jax.pure_callback(bool, jax.ShapeDtypeStruct((), bool))
        return [jax.lax.select(unused, first, first), *rest]

    return with_dead_callback
