"""Checks every op record: values, and derivatives against float64 finite differences."""

import contextlib
import functools

import jax
import numpy as np
import pytest
from absl.testing import parameterized

import autotape as at
from autotape import core
from autotape.gradients.declare import builtin_ops
from autotape.runtime import log
from autotape.runtime.state import local
from tests.ops import table
from tests.ops.oracle import Oracle
from tests.ops.record import all_records
from tests.ops.sampling import EXHAUSTIVE, is_compiled_as, tiers

# With AUTOTAPE_EXHAUSTIVE=1, "eager" also runs every sample, and kernels get XLA's full
# optimisation, as they do in every other test.
pytestmark = [] if EXHAUSTIVE else [pytest.mark.usefixtures("quick_compiles")]
RECORDS = {record.name: record for record in all_records()}
# Transforms, controls, and questions about shapes and dtypes.
NOT_OPS = set(
    "checkpoint cond custom_gradient function grad hessian hvp jvp scan value_and_grad vjp "
    "sparse_hessian sparse_jacobian while_loop define_host_op define_op execution_mode stats sync "
    "detect_anomalies log_compiles cache_compilations save restore functional_call "
    "install_import_hook lift_model "
    "broadcast_shapes can_cast finfo iinfo isdtype ndim result_type shape size".split()
)
NARROW_TOLERANCES = {"float32": 2e-4, "bfloat16": 8e-2}


@functools.cache
def oracles(name):
    return [Oracle(RECORDS[name], sample) for sample in RECORDS[name].samples]


def cases(keep=lambda record: True):
    return [(f"_{name}", name) for name, record in RECORDS.items() if keep(record)]


@contextlib.contextmanager
def calls_made():
    """Gives a dict whose keys become the calls that are made in the context."""
    calls, usual = {}, core.hooks.apply_call

    def apply_call(call, inputs):
        calls[call] = None
        return usual(call, inputs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(core.hooks, "apply_call", apply_call)
        # The compiled core leaves each call to Python when the log seems full.
        patch.setattr(log, "MAX_HELD_BYTES", -1)
        patch.setattr(log.Log, "wants_cut", lambda *_: False)
        at.sync()
        patch.setattr(local.state, "log", log.Log())
        yield calls
        at.sync()


def has_gradient(oracle):
    return oracle.record.differentiable and oracle.varied and oracle.smooth


def first_order(oracle, inputs):
    sources = [inputs[i] for i in oracle.varied]
    with at.Tape() as tape:
        tape.watch(sources)
        values = oracle.call(oracle.record, inputs)
    targets = [values[i] for i in oracle.smooth]
    seeds = [y + w.astype(y.dtype) for y, w in zip(targets, oracle.weights, strict=True)]
    unconnected = "zero" if oracle.record.differentiable else "none"
    return values, tape.gradient(targets, sources, seeds, unconnected)


def second_order(oracle, inputs):
    if not has_gradient(oracle):
        return *first_order(oracle, inputs), []
    sources = [inputs[i] for i in oracle.varied]
    with at.Tape() as tape:
        tape.watch(sources)
        values, gradients = first_order(oracle, inputs)
    return values, gradients, tape.gradient(gradients, sources, oracle.directions, "zero")


def forward_mode(oracle, inputs):
    with at.ForwardAccumulator([inputs[i] for i in oracle.varied], oracle.directions) as forward:
        values = oracle.call(oracle.record, inputs)
    return forward.jvp([values[i] for i in oracle.smooth], "zero")


def under_vmap(oracle, inputs):
    """The sample as the second element of a batch whose first is different."""
    axes = [0 if i in oracle.varied else None for i in range(len(inputs))]
    batch = [x if a is None else at.stack([x * 0.9, x]) for x, a in zip(inputs, axes, strict=True)]
    return at.vmap(lambda *xs: first_order(oracle, xs), axes, randomness="same")(*batch)


def assert_close(actual, expected, tolerance, subject):
    assert len(actual) == len(expected), subject
    for number, (got, want) in enumerate(zip(actual, expected, strict=True)):
        assert got.shape == want.shape, f"{subject} {number}"
        got = got.astype(complex if got.dtype.kind == "c" else float)
        scale = max(1.0, np.max(np.abs(want[np.isfinite(want)]), initial=0.0))
        np.testing.assert_allclose(got, want, 0, tolerance * scale, err_msg=f"{subject} {number}")


def check_second_order(oracle, results, subject):
    values, gradients, products = results
    assert [y.dtype.kind for y in values] == [y.dtype.kind for y in oracle.values], subject
    assert_close(values, oracle.values, 1e-9, f"{subject}, output")
    if has_gradient(oracle):
        assert [g.dtype for g in gradients] == [oracle.inputs[i].dtype for i in oracle.varied]
        assert_close(gradients, oracle.gradients, 1e-6, f"{subject}, gradient")
        assert_close(products, oracle.hessian_products, 3e-5, f"{subject}, second order")
    elif not oracle.record.differentiable:
        assert all(gradient is None for gradient in gradients), subject


class RecordTest(parameterized.TestCase):
    def setUp(self):
        super().setUp()
        self.enter_context(jax.enable_x64(True))

    def check_mode(self, chosen, mode):
        def model(*all_inputs):
            return [second_order(o, xs) for o, xs in zip(chosen, all_inputs, strict=True)]

        results = at.testing.run_model(model, [o.inputs for o in chosen], mode)
        for number, (oracle, result) in enumerate(zip(chosen, results, strict=True)):
            check_second_order(oracle, result, f"sample {number}")

    @parameterized.named_parameters(cases(lambda record: record.ops))
    def test_calls_its_ops(self, name):
        with calls_made() as calls:
            self.check_mode(oracles(name), "interpreted")
        self.assertContainsSubset(RECORDS[name].ops.split(), {call.op.name for call in calls})

    @parameterized.named_parameters(cases(lambda r: is_compiled_as("eager", r.name)))
    def test_eager(self, name):
        self.check_mode(oracles(name)[: None if EXHAUSTIVE else 1], "eager")

    @parameterized.named_parameters(cases())
    def test_deferred(self, name):
        runs = at.stats().program_runs
        self.check_mode(oracles(name), "deferred")
        if not RECORDS[name].reads_values:
            self.assertGreater(at.stats().program_runs, runs)

    @parameterized.named_parameters(cases())
    def test_interpreted(self, name):
        before = at.stats()
        self.check_mode(oracles(name), "interpreted")
        if not name.startswith("parallel."):
            self.assertEqual(at.stats().compilations, before.compilations)

    @parameterized.named_parameters(cases(lambda r: is_compiled_as("traced", r.name)))
    def test_traced(self, name):
        """The first sample only: the others cost compile time, and "deferred" compiles them."""
        oracle = oracles(name)[0]

        def run():
            return at.testing.run_model(
                lambda xs: second_order(oracle, xs), [oracle.inputs], "traced"
            )

        if oracle.record.reads_values and oracle.inputs:
            self.assertRaisesRegex(at.errors.UnimplementedError, "depends on the data", run)
        else:
            check_second_order(oracle, run(), "sample 0")

    @parameterized.named_parameters(cases(lambda record: record.differentiable))
    def test_forward_mode_and_vmap(self, name):
        checked = [oracle for oracle in oracles(name) if has_gradient(oracle)]
        mapped = [] if RECORDS[name].reads_values else checked[:1]

        def model(inputs):
            tangents = [forward_mode(o, xs) for o, xs in zip(checked, inputs, strict=True)]
            return tangents, [under_vmap(oracle, inputs[0]) for oracle in mapped]

        for mode in tiers("forward", name):
            tangents, batches = at.testing.run_model(model, [[o.inputs for o in checked]], mode)
            for oracle, result in zip(checked, tangents, strict=True):
                assert_close(result, oracle.tangents, 1e-6, f"{mode} tangent")
            for oracle, (values, gradients) in zip(mapped, batches, strict=True):
                assert_close([y[1] for y in values], oracle.values, 1e-9, f"{mode} batch")
                assert_close([g[1] for g in gradients], oracle.gradients, 1e-6, f"{mode} gradient")

    @parameterized.named_parameters(cases(lambda r: r.differentiable and r.narrow_dtypes))
    def test_narrow_dtypes(self, name):
        oracle, dtypes = oracles(name)[0], RECORDS[name].narrow_dtypes
        modes = tiers("narrow", name)
        narrowed = [
            [x.astype(dtype) if i in oracle.varied else x for i, x in enumerate(oracle.inputs)]
            for dtype in dtypes
        ]
        with jax.enable_x64(False):
            results = [
                result
                for mode in modes
                for result in at.testing.run_model(
                    lambda *inputs: [first_order(oracle, xs) for xs in inputs], narrowed, mode
                )
            ]
        for dtype, (values, gradients) in zip(dtypes * len(modes), results, strict=True):
            self.assertEqual({gradient.dtype.name for gradient in gradients}, {dtype})
            assert_close(values, oracle.values, NARROW_TOLERANCES[dtype], f"{dtype} output")
            assert_close(gradients, oracle.gradients, NARROW_TOLERANCES[dtype], f"{dtype} gradient")

    def test_every_op_has_a_record(self):
        covered = {name for record in RECORDS.values() for name in record.ops.split()}
        self.assertSetEqual(set(builtin_ops), covered)

    def test_every_public_function_has_a_record(self):
        missing = {names[0] for names in table.public_functions() if not RECORDS.keys() & names}
        self.assertSetEqual(missing, NOT_OPS)

    def test_the_table_of_ops_is_current(self):
        stale = table.PAGE.read_text("utf-8") != table.page()
        self.assertFalse(stale, "Run `python -m tests.ops.table`.")

    def test_record_names_are_distinct(self):
        self.assertLen(all_records(), len(RECORDS))
