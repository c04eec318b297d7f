"""Holds each op's shape rule, NumPy form, native kernel and interpreted jaxpr to its kernel.

The calls are those that the op records make, forward and backward, with their dtypes replaced by
others and their values by awkward ones.
"""

import collections
import functools
import itertools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape import core
from autotape.backends.interpreter.backend import Code
from autotape.backends.interpreter.instructions import instruction_for
from autotape.backends.interpreter.jaxprs import translated
from autotape.gradients.declare import builtin_ops
from autotape.ir.call import Call
from autotape.ir.forms.rules import NotCovered, kind_of
from autotape.ir.graph import Graph, single_step
from autotape.ir.resolve import resolve, resolve_by_rule, traced_outputs
from autotape.ir.settings import current_settings
from autotape.ir.spec import make_spec
from autotape.runtime.state import local
from tests.ops.test_records import RECORDS, oracles, second_order

pytestmark = pytest.mark.usefixtures("quick_compiles")
ON_HIDDEN_AXES = {
    "EnterBatch",
    "LeaveBatch",
    "SpreadBatch",
}  # The records' `vmap` tests cover these.
WITH_FORMS = sorted({name for name, op in builtin_ops.items() if op.form.numpy} - ON_HIDDEN_AXES)
DTYPES = [*map(np.dtype, "f4 f8 f2 i4 i8 i1 u1 u4 ? c8".split()), np.dtype(jnp.bfloat16)]
WEAK = [float, int, complex]
# No subnormal numbers come in or out: XLA flushes those to zero, and NumPy does not.
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 0.01, 7.0, -20.0, np.inf, -np.inf, np.nan]
INTEGERS = [0, 1, -1, 2, 3, -2, -7, 40, 100]
TOLERANCES = {2: 3e-2, 4: 2e-5, 8: 1e-12}
MAX_EXAMPLES = 3
LEAVE_ODD_VALUES_TO_THE_KERNEL = set(
    """Cholesky Cofactors Complement Defects Det Eig Eigh Expm GammaPeak Gammainc Gammaincc Inv
    LogGammaSlope LuFactor Qr RandomChoice Slogdet Solve SolveTriangular Svd""".split()
)
# Each way of convolving pads in its own places, and such a zero times inf is NaN.
PADDED = {"Conv", "ConvTranspose", "ConvWeightGradient"}


@functools.cache
def examples():
    """For each op, some of the (specs, attrs) that it is called with."""
    found = collections.defaultdict(dict)

    def note(graph):
        for call in graph.flattened().calls():
            if not (call.axes or call.is_placed):
                kind = repr(call.attrs), tuple((s.ndim, s.size > 0) for s in call.inputs)
                found[call.op.name].setdefault(kind, (call.inputs, call.attrs))

    with jax.enable_x64(True), at.execution_mode("deferred"), pytest.MonkeyPatch.context() as patch:
        # Looking for NaN in a gradient would run the log. The core does it for a small one.
        patch.setattr(core.hooks, "saving_per_log", -np.inf)
        for module in ("backward", "bare_tape"):
            patch.setattr(f"autotape.gradients.{module}.may_hold_nan", lambda *_: False)
        at.sync()
        for name, record in RECORDS.items():
            for oracle in [] if record.reads_values else oracles(name):
                results = second_order(oracle, list(map(at.asarray, oracle.inputs)))
                note(Graph(*local.state.log.export()[:2]))
                del results  # So the steps are dropped, and never run.
                at.sync()
    return {name: list(calls.values()) for name, calls in found.items()}


def retypings(specs, x64):
    """Versions of the specs: the float ones all of one type, or the first or last of another."""
    available = [d for d in DTYPES if x64 or d.itemsize < 8 or d.kind == "c"]
    types = [(d, False) for d in available]
    types += [(jax.dtypes.canonicalize_dtype(kind), True) for kind in WEAK]
    varied = [i for i, spec in enumerate(specs) if spec.inexact] or range(len(specs))
    plain = [(jax.dtypes.canonicalize_dtype(spec.dtype), spec.weak) for spec in specs]
    choices = [dict.fromkeys(varied, each) for each in types]
    if len(varied) > 1:
        common = [(np.dtype("f4"), False), (np.dtype("i4"), False), (np.dtype("f2"), False)]
        choices += [
            dict.fromkeys(varied, most) | {place: odd}
            for most, odd, place in itertools.product([*common, types[-3]], types, varied[-2:])
        ]
    for choice in choices:
        yield tuple(make_spec(s.shape, *choice.get(i, plain[i])) for i, s in enumerate(specs))


def covered_calls(name, x64, limit=MAX_EXAMPLES):
    op, settings = builtin_ops[name], current_settings()
    chosen = examples().get(name, [])
    for specs, attrs in chosen[:: max(1, len(chosen) // limit)]:
        if "dtype" in attrs:
            attrs = attrs | {"dtype": jax.dtypes.canonicalize_dtype(attrs["dtype"])}
        for retyped in dict.fromkeys(retypings(specs, x64)):
            if call := resolve_by_rule(op, retyped, attrs, settings):
                yield call


@pytest.mark.parametrize("name", WITH_FORMS)
def test_shape_rule_gives_what_a_trace_gives(name):
    wrong, count, elementwise = [], 0, builtin_ops[name].traits.elementwise
    for x64 in (False, True):
        with jax.enable_x64(x64), warnings.catch_warnings(action="ignore"):
            for call in covered_calls(name, x64, 1 if x64 or elementwise else MAX_EXAMPLES):
                count += 1
                try:
                    traced = traced_outputs(call.op.kernel, call.inputs, call.attrs)[0]
                except (TypeError, ValueError) as error:
                    traced = (error,)
                if call.outputs != (traced if call.multiple else (traced,)):
                    wrong.append([(s, s.weak) for s in call.inputs + call.outputs] + [traced])
    assert count and wrong[:6] == []


def awkward(spec, rng, is_awkward):
    pool = FLOATS if spec.inexact else INTEGERS
    values = rng.choice(pool, spec.shape) if is_awkward else rng.uniform(0.1, 3, spec.shape)
    if spec.is_complex:  # Infinite parts give NaN in other places, by the order of the products.
        values = np.nan_to_num(values, posinf=9, neginf=-9) + 1j * rng.uniform(-1, 1, spec.shape)
    return np.asarray(values).astype(spec.dtype)


def arguments(call, rng, is_awkward):
    """Random values, apart from what the op takes for granted."""
    values = [awkward(spec, rng, is_awkward) for spec in call.inputs]
    if call.op.name == "SearchSorted":
        values[0].sort()
    elif call.op.name == "Gather" and not is_awkward:  # A native kernel takes only valid indices.
        values[1:] = [
            np.asarray(i % n, i.dtype) for i, n in zip(values[1:], values[0].shape, strict=False)
        ]
    elif call.op.name == "SparseSoftmaxCrossEntropyWithLogits":  # Its labels have been checked.
        values[1] = np.asarray(values[1] % values[0].shape[-1], values[1].dtype)
    elif call.op.name == "SigmoidResidual":  # An infinite label would bring out a subnormal tail.
        values[1] = np.asarray(np.where(abs(values[1]) == np.inf, 9, values[1]), values[1].dtype)
    elif call.op.name == "Solve" and len(values) > 2:  # The last are pivots.
        values[3] = np.broadcast_to(np.arange(values[3].shape[-1], dtype="i4"), values[3].shape)
    elif any(spec.is_complex for spec in call.inputs):
        values = [np.asarray(np.where(abs(x) == np.inf, 9, x), x.dtype) for x in values]
    return values


def disagreement(call, values, got, want):
    for y, expected, spec in zip(got, map(np.asarray, want), call.outputs, strict=True):
        if (y.dtype, y.shape) != (spec.dtype, spec.shape):
            return call, y.dtype, y.shape
        floats = [s.dtype for s in call.inputs + call.outputs if kind_of(s.dtype) in "fc"]
        size = min((jnp.finfo(dtype).bits // 8 for dtype in floats), default=8)
        tolerance = TOLERANCES[size] if spec.inexact else 0
        y, expected = (np.asarray(x).astype(complex) for x in (y, expected))
        if call.op.name in PADDED and not all(np.isfinite(x).all() for x in values):
            y, expected = np.where(np.isnan(y) | np.isnan(expected), 0, [y, expected])
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=0) * (
            not call.op.traits.elementwise
        )
        if not np.allclose(y, expected, tolerance, tolerance * max(scale, 1e-2), equal_nan=True):
            return call, call.attrs, values, y, expected
    return None


def compare_with_kernel(calls, function_for, trials):
    """All calls share one program, since compiling takes most of the time."""
    rng, wrong = np.random.default_rng(0), []
    kernels = jax.jit(
        lambda inputs: [call.emit(*xs) for call, xs in zip(calls, inputs, strict=True)]
    )
    functions = list(map(function_for, calls))
    for trial in range(trials):
        inputs = [arguments(call, rng, trial) for call in calls]
        for call, function, values, want in zip(
            calls, functions, inputs, kernels(inputs), strict=True
        ):
            copies = [x.copy() for x in values]
            try:
                with np.errstate(all="ignore"):
                    got = function(values)
            except NotCovered:
                assert call.op.name in LEAVE_ODD_VALUES_TO_THE_KERNEL
                continue
            assert [x.tobytes() for x in values] == [x.tobytes() for x in copies]
            wrong.append(disagreement(call, values, got, want))
    assert list(filter(None, wrong))[:2] == []


def distinct_dtypes(calls):
    """One call for each result and set of attributes, and each first dtype."""
    return list(
        {(c.outputs, repr(c.attrs), c.inputs[:1] and c.inputs[0].dtype): c for c in calls}.values()
    )


@pytest.mark.parametrize("name", WITH_FORMS)
def test_numpy_form_gives_what_the_kernel_gives(name):
    calls = distinct_dtypes(covered_calls(name, False, 2))
    compare_with_kernel(calls, lambda call: instruction_for(call).results, 12)


def crashes_xla(call):
    """Its CPU compiler dies on `x.astype(int32) | y`, for an int64 `x` of shape (2, 3)."""
    narrows = any(s.ndim and s.dtype.itemsize > call.outputs[0].dtype.itemsize for s in call.inputs)
    return call.op.name.startswith("Bitwise") and narrows


@pytest.mark.skipif(not core.IS_NATIVE, reason="Only the compiled core has kernels.")
@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", [name for name in WITH_FORMS if builtin_ops[name].form.native])
def test_native_kernel_gives_what_the_kernel_gives(name, x64):
    with jax.enable_x64(x64):
        calls = []
        for ruled in covered_calls(name, x64, 2):
            # The core finds the result's spec by itself, once it has seen the call on other sizes.
            call = resolve(ruled.op, ruled.inputs, ruled.attrs, ruled.settings)
            assert call.outputs == ruled.outputs
            if core.has_kernel(call):
                calls.append(call)
        if x64:  # The narrower types have the same kernels as without it.
            calls = [c for c in calls if any(s.needs_x64 for s in c.inputs + c.outputs)]
            calls = [c for c in calls if not crashes_xla(c)]
        before = core.interpreted_ops()
        compare_with_kernel(distinct_dtypes(calls), lambda call: Code(single_step(call)), 12)
    assert core.interpreted_ops() > before or not calls


@pytest.mark.parametrize("name", sorted(builtin_ops))
def test_interpreted_jaxpr_gives_what_the_kernel_gives(name):
    op, calls = builtin_ops[name], {}
    with jax.enable_x64(True):
        for specs, attrs in examples().get(name, [])[:MAX_EXAMPLES] if not op.form.is_final else ():
            outputs, jaxpr = traced_outputs(op.kernel, specs, attrs)
            multiple = isinstance(outputs, tuple)
            outputs = outputs if multiple else (outputs,)
            call = Call(op, attrs, specs, outputs, multiple, current_settings(), jaxpr=jaxpr)
            if (code := translated(call)) is not None:
                calls[call] = code[0]

        def function_for(call):
            return lambda xs: calls[call](*xs) if call.multiple else [calls[call](*xs)]

        compare_with_kernel(list(calls), function_for, 6)
