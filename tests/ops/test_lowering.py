"""Lowers every op record, with its gradient, for CUDA and for a TPU. That needs no such device."""

import re
from unittest import mock

import jax
import numpy as np
import pytest
from jax.interpreters import mlir

import autotape as at
from autotape.parallel.layout import AXIS_NAME
from autotape.runtime import dispatch
from tests.ops.oracle import Oracle
from tests.ops.record import all_records
from tests.ops.test_records import calls_made, first_order, has_gradient, second_order

pytestmark = pytest.mark.usefixtures("quick_compiles")
RECORDS = {record.name: record for record in all_records()}
PLATFORMS = ("cuda", "tpu")
NO_EIG = "JAX cannot find the eigenvalues of a general matrix on a TPU. Use eigh"
# What cannot be lowered, and the error that a user gets
REFUSED = {("linalg.eig", "tpu"): NO_EIG, ("linalg.eigvals", "tpu"): NO_EIG}
# SciPy computes these, or they call Python if they meet a bad value.
CALL_THE_HOST = {name for name in RECORDS if name.startswith("scipy.")}
CALL_THE_HOST |= {"check_numerics", "curvature"}
CALL_THE_HOST |= {
    f"random.{name}" for name in "categorical integers poisson binomial multinomial".split()
}
# NumPy computes these, with no op.
HAVE_NO_OP = {
    "tril_indices",
    "triu_indices",
    "nonzero",
    "argwhere",
    "flatnonzero",
    "where(condition)",
}
# A barrier ends a GPU's kernel. Rounding needs one, to divide by a constant exactly.
HAVE_BARRIERS = {"round"}
# These are the user's own products, as is that in the record of eig.
PLAIN_PRODUCTS = {"linalg.matrix_power", "linalg.multi_dot", "linalg.eig"}


def model(name, sample=0, derivatives=first_order):
    oracle = Oracle(RECORDS[name], RECORDS[name].samples[sample])

    def run(*arrays):
        inputs = list(map(at.asarray, arrays))
        if has_gradient(oracle):
            return derivatives(oracle, inputs)
        return oracle.call(oracle.record, inputs)

    return run, [x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) for x in oracle.inputs]


def whole(run, arrays):
    def function(*arrays):
        return [y.jax() for y in jax.tree.leaves(run(*arrays)) if isinstance(y, at.Tensor)]

    return jax.jit(function).trace(*arrays)


def alone(call):
    function = call.emit
    if call.across:
        mesh = jax.sharding.AbstractMesh((call.across.size,), (AXIS_NAME,))
        same = jax.sharding.PartitionSpec()
        function = jax.shard_map(
            function, mesh=mesh, in_specs=same, out_specs=same, check_vma=False
        )
    specs = (spec.replace(shape=spec.stored_shape[bool(spec.across) :]) for spec in call.inputs)
    return jax.jit(function, keep_unused=True).trace(*(spec.abstract() for spec in specs))


def traces(name):
    """Of the first sample, and of as many more as it takes to reach each of the record's ops."""
    record, found = RECORDS[name], []
    is_traceable = not record.reads_values and not name.startswith("parallel.")
    missing = set(record.ops.split())
    further = [(sample, second_order) for sample in range(len(record.samples))]
    for sample, derivatives in [(0, first_order), *further]:
        run, arrays = model(name, sample, derivatives)
        with calls_made() as calls:
            if is_traceable:
                found.append(whole(run, arrays))
                scopes = {str(equation.source_info.name_stack) for equation in found[-1].jaxpr.eqns}
                missing -= {scope.partition("/")[0] for scope in scopes}
            else:
                at.testing.run_model(run, arrays, "interpreted")
        # An op that no traced value reaches has run, and is a constant in JAX's trace.
        for call in calls:
            if call.op.name in missing or not is_traceable:
                missing.discard(call.op.name)
                if not call.op.traits.runs_alone:  # That only hands buffers over.
                    found.append(alone(call))
        if not missing:
            return found
    raise AssertionError(f"No sample calls {missing}.")


@pytest.fixture
def backend(monkeypatch):
    """Sets what ops take JAX's backend to be, for those that choose before they are lowered."""
    return lambda platform: monkeypatch.setattr(jax, "default_backend", lambda: platform)


@pytest.mark.parametrize("name", RECORDS)
def test_record_lowers(name, monkeypatch):
    if name in CALL_THE_HOST:  # JAX keeps a callback in a client, and only the CPU's is at hand.
        monkeypatch.setattr(mlir.ModuleContext, "get_backend", lambda *_, **__: mock.MagicMock())
    # In autotape's own programs a bad index sets a flag. Only under `jax.jit` does it call back.
    monkeypatch.setattr(dispatch, "emit_checked", lambda call, *arrays: call.emit(*arrays))
    found = traces(name)
    assert bool(found) == (name not in HAVE_NO_OP)
    for platform in [p for p in PLATFORMS if (name, p) not in REFUSED]:
        text = "".join(trace.lower(lowering_platforms=(platform,)).as_text() for trace in found)
        targets = " ".join(re.findall(r"custom_call @(\w+)", text))
        assert ("callback" in targets or "is_host_transfer" in text) == (name in CALL_THE_HOST)
        assert "lapack" not in targets
        assert ("optimization_barrier" in text) == (name in HAVE_BARRIERS)
        if name.startswith(("linalg.", "scipy.")) and name not in PLAIN_PRODUCTS:
            assert all("HIGHEST" in dot for dot in re.findall(r"stablehlo.dot_general.*", text))


@pytest.mark.parametrize(("name", "platform"), REFUSED)
def test_refusal(name, platform, backend):
    backend(platform)
    with pytest.raises(at.errors.UnimplementedError, match=REFUSED[name, platform]):
        whole(*model(name))


def test_eig_works_on_the_cpu_beside_a_tpu(backend):
    x = at.asarray(np.float32([[1, 2], [0, 3]]), device=jax.devices("cpu")[0])
    backend("tpu")
    np.testing.assert_allclose(np.sort(at.linalg.eigvals(x).numpy()), [1, 3])


@pytest.mark.parametrize("platform", PLATFORMS)
@pytest.mark.parametrize(
    ("function", "shapes", "native", "count"),
    [
        (lambda x, w: at.nn.conv(x, w), [(2, 8, 8, 3), (3, 3, 3, 4)], "convolution", 3),
        (lambda x: at.nn.max_pool(x, 2), [(2, 8, 8, 3)], "reduce_window", 1),
        (at.sort, [(8192,)], "sort", 1),
        # A CPU has products for each block of rows.
        (
            lambda x: at.nn.dot_product_attention(x, x, x, is_causal=True),
            [(1, 1024, 1, 4)],
            "dot_general",
            8,
        ),
    ],
)
def test_accelerators_get_the_native_op(function, shapes, native, count, platform, backend):
    backend(platform)
    step = at.value_and_grad(lambda xs: at.sum(function(*xs) ** 2))
    trace = whole(lambda *xs: step(xs), [np.ones(shape, np.float32) for shape in shapes])
    text = trace.lower(lowering_platforms=(platform,)).as_text()
    assert len(re.findall(rf"stablehlo\.{native}\b", text)) == count
    assert "stablehlo.while" not in text and "callback" not in text


def for_cuda(function, *arrays):
    traced = whole(lambda *xs: function(*map(at.asarray, xs)), arrays)
    return traced.lower(lowering_platforms=("cuda",)).as_text()


def test_integers_are_convolved_exactly_and_without_cudnn():
    a, v = np.int32([2**24 + 1, -3, 5, 7, 2]), np.int32([3, -1, 2, 1])
    assert "convolution" not in for_cuda(at.convolve, a, v)
    for mode in ("full", "same", "valid"):
        assert at.convolve(a, v, mode).tolist() == np.convolve(a, v, mode).tolist()


@pytest.mark.parametrize("statistic", [at.cov, at.corrcoef])
def test_statistics_keep_full_precision(statistic):
    (product,) = re.findall("dot_general.*", for_cuda(statistic, np.ones((3, 8), np.float32)))
    assert "HIGHEST" in product
