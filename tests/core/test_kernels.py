"""Each native kernel gives what the op's NumPy form gives, and each native shape rule what the
op's own rule does. Every case is tried at several sizes, since only later ones use the former.
"""

import itertools
import zlib

import jax
import numpy as np
import pytest

import autotape as at
import autotape.numpy  # noqa: F401
from autotape import core
from autotape.backends.interpreter.instructions import instruction_for
from autotape.gradients.declare import builtin_ops
from autotape.ir.resolve import resolve_by_rule
from autotape.ir.settings import current_settings
from autotape.ir.spec import make_spec
from autotape.ops.indexing.box import Box
from autotape.runtime.control import in_mode

pytestmark = pytest.mark.skipif(not core.IS_NATIVE, reason="The core is not compiled.")

DTYPES = """
bool int8 uint8 int16 int32 uint32 int64 float16 float32 float64 complex64 complex128
""".split()
NATIVE = {name: op for name, op in builtin_ops.items() if op.form.native}
ELEMENTWISE = [name for name, op in NATIVE.items() if op.traits.elementwise]
UFUNCS = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Exp": np.exp,
    "Log": np.log, "Sin": np.sin, "Tanh": np.tanh, "Sqrt": np.sqrt, "Abs": np.abs,
    "Less": np.less, "Equal": np.equal, "Maximum": np.maximum, "Minimum": np.minimum,
}  # fmt: skip
REDUCTIONS = {"Sum": np.sum, "Mean": np.mean, "Max": np.max, "Min": np.min}
REDUCTIONS |= {"All": np.all, "Any": np.any}
LAYOUTS = ["plain", "strided", "reversed", "transposed", "broadcast", "read-only"]


class Cases:
    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.native_runs = 0

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def integer(self, low, high):
        return int(self.random.integers(low, high + 1))

    def shape(self, rank):
        """Small, or around 1024 bytes, or large enough for blocks and for releasing the GIL."""
        sizes = [self.integer(1, 4) for _ in range(rank)]
        total = self.pick([1, 1, 1, 130, 260, 8200, 33000])
        if rank and total > 1:
            sizes[self.integer(0, rank - 1)] *= -(-total // int(np.prod(sizes)))
        return tuple(sizes)

    def narrower(self, shape, rank):
        """A shape of that rank which broadcasts to `shape`."""
        return tuple(self.pick([size, size, 1]) for size in shape[len(shape) - rank :])

    def array(self, shape, dtype, special=True):
        x = self.random.uniform(-3, 3, shape)
        if np.dtype(dtype).kind in "fc" and special and self.random.random() < 0.5:
            unusual = self.random.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape)
            x = np.where(self.random.random(shape) < 0.1, unusual, x)
        x = np.array(abs(x) if "u" in dtype else np.greater(x, 0) if dtype == "bool" else x, dtype)
        if x.dtype.kind == "c":
            x.imag = self.random.uniform(-3, 3, shape)
        layout = self.pick(LAYOUTS) if shape else "plain"
        if layout == "strided":
            return np.repeat(x, 2, -1)[..., ::2]
        if layout == "broadcast":
            return np.broadcast_to(x[:1], shape)
        x.flags.writeable = layout != "read-only"
        return x[::-1] if layout == "reversed" else x.T.copy().T if layout == "transposed" else x

    def tensor(self, array, keeps):
        tensor = core.new_tensor(make_spec(array.shape, array.dtype), array)
        if array.ndim and self.random.random() < 0.4:  # In memory that the op may write over
            tensor = core.apply(NATIVE["Concat"], [tensor], {"axis": 0})
        if self.random.random() < 0.5:
            keeps.append((tensor, array))
        return tensor

    def check(self, name, arrays, attrs=None, expected=None):
        op, attrs, settings = NATIVE[name], attrs or {}, current_settings()
        specs = tuple(make_spec(x.shape, x.dtype) for x in arrays)
        case, keeps, copies = f"{name} of {specs} with {attrs}", [], [x.copy() for x in arrays]
        try:
            ruled = core.hooks.new_call(op, specs, attrs, settings)
        except at.errors.InvalidArgumentError as error:
            with pytest.raises(type(error)) as caught:
                core.find_call(op, specs, attrs, settings)
            assert str(caught.value) == str(error), case
            return
        call = core.find_call(op, specs, attrs, settings)
        assert (call.outputs, call.attrs) == (ruled.outputs, ruled.attrs), case
        if not core.has_kernel(call):
            return
        self.native_runs += 1
        actual = core.apply(op, [self.tensor(x, keeps) for x in arrays], attrs).numpy()
        wanted = instruction_for(ruled).results([x.copy()[()] for x in arrays])[0]
        assert (actual.shape, actual.dtype) == (call.outputs[0].shape, call.outputs[0].dtype)
        for each in [wanted] if expected is None else [wanted, expected(*copies)]:
            assert_close(actual, np.asarray(each), case)
        after = [*zip(arrays, copies, strict=True), *[(x.numpy(), y) for x, y in keeps]]
        assert all(x.tobytes() == y.tobytes() for x, y in after), f"{case} changed an operand"


def assert_close(actual, wanted, case):
    assert actual.shape == wanted.shape, case
    if np.array_equal(actual, wanted, equal_nan=True):
        return
    assert actual.dtype.kind in "fc", case
    # Terms may be added in another order.
    tolerance = np.finfo(actual.dtype).eps * (4 if actual.dtype == np.float16 else 500)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
    np.testing.assert_allclose(actual, wanted, tolerance, tolerance * scale, err_msg=case)


@pytest.fixture
def cases(request):
    cases = Cases(zlib.crc32(request.node.name.encode()))
    with jax.enable_x64(True), in_mode("interpreted"), np.errstate(all="ignore"):
        yield cases


@pytest.fixture
def natively(cases):
    yield cases
    assert cases.native_runs > 10


def has_a_rule(op, dtypes, attrs):
    specs = [make_spec((), np.dtype(dtype)) for dtype in dtypes]
    return resolve_by_rule(op, specs, op.default_attrs | attrs, current_settings()) is not None


@pytest.mark.parametrize("name", ELEMENTWISE)
def test_elementwise_op(cases, name):
    op = NATIVE[name]
    count, attrs = op.input_counts.start, {"n": 3} if name == "IntegerPow" else {}
    mixed = [[cases.pick(DTYPES) for _ in range(count)] for _ in range(2)]
    alike = DTYPES * (3 if name in UFUNCS else 1)
    for dtypes in [[dtype] * count for dtype in alike] + mixed:
        rank = cases.integer(0, 4)
        ranks = [rank, *[cases.integer(0, rank) for _ in dtypes[1:]]]
        is_numpys = len(set(dtypes)) == 1 and dtypes[0] in ("float32", "float64")
        for _ in range(3 if has_a_rule(op, dtypes, attrs) else 0):
            shape = cases.shape(rank)
            arrays = list(map(cases.array, [cases.narrower(shape, n) for n in ranks], dtypes))
            cases.check(name, arrays, attrs, UFUNCS.get(name) if is_numpys else None)
    assert cases.native_runs or name not in UFUNCS


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["IsNan", "IsInf", "IsFinite", "SignBit", "Neg"])
def test_short_rows_that_are_not_contiguous(cases, name, dtype):
    for width, _ in itertools.product([4, 5, 8], range(5)):
        x = cases.random.choice([1, -1, np.nan, np.inf], (100, width)).astype(dtype)
        cases.check(name, [x[:, :3]])


def test_where(natively):
    for dtype, _ in itertools.product(DTYPES, range(6)):
        shape = natively.shape(natively.integer(0, 3))
        shapes = [natively.narrower(shape, natively.pick([0, len(shape)])) for _ in range(3)]
        arrays = list(map(natively.array, shapes, ["bool", dtype, dtype]))
        natively.check("Where", arrays, expected=np.where)


def test_cast(natively):
    for source, target, _ in itertools.product(DTYPES[:-2], DTYPES[:-2], range(2)):
        x, attrs = natively.array(natively.shape(2), source), {"dtype": np.dtype(target)}
        natively.check("Cast", [x], attrs, lambda x, dtype=target: x.astype(dtype))


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reduction(natively, name):
    for dtype, _ in itertools.product(DTYPES, range(10)):
        rank, keepdims = natively.integer(0, 4), natively.pick([False, True])
        axis = tuple(at for at in range(rank) if natively.random.random() < 0.6)
        attrs = {"axis": axis, "keepdims": keepdims}
        wide = "complex128" if "complex" in dtype else "float64" if "float" in dtype else dtype

        def expected(x, attrs=attrs, wide=wide):
            return REDUCTIONS[name](x.astype(wide), **attrs)

        if name in ("Max", "Min") and "complex" in dtype:
            continue
        for _ in range(3):
            x = natively.array(natively.shape(rank), dtype, special="complex" not in dtype)
            natively.check(name, [x], attrs, expected)


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "SoftmaxOrZero", "SoftmaxBalance"])
def test_formula_that_reduces(cases, name):
    for dtype, rank in itertools.product(["float32", "float64"], [1, 2, 3]):
        for axis, _ in itertools.product(range(rank), range(3)):
            shape, count = cases.shape(rank), NATIVE[name].input_counts.start
            cases.check(name, [cases.array(shape, dtype) for _ in range(count)], {"axis": (axis,)})


@pytest.mark.parametrize("name", ["MatMul", "PreciseMatMul"])
def test_product(natively, name):
    for dtype, left, right, _ in itertools.product(
        ["float32", "float64", "int32", "complex64"], range(1, 5), range(1, 5), range(2)
    ):
        rows, inner, columns = (natively.pick([1, 2, 5, 70]) for _ in range(3))
        batch = natively.integer(1, 3), natively.integer(1, 3)
        x = (*natively.narrower(batch, max(0, left - 2)), rows, inner)[-left:]
        y = (*natively.narrower(batch, max(0, right - 2)), inner, columns)[:right]
        arrays = [natively.array(shape, dtype, special=False) for shape in (x, y)]
        natively.check(name, arrays, expected=np.matmul)


def test_attention_scores(natively):
    for keys in range(1, 13):
        shapes = (2, 7, 5), (2, 5, keys)
        arrays = [natively.array(shape, "float32", special=False) for shape in shapes]
        natively.check("AttentionScores", arrays, expected=np.matmul)


@pytest.mark.parametrize("dtype", DTYPES)
def test_rearranging_and_filling(natively, dtype):
    check = natively.check
    for rank in [0, 1, 2, 3, 8] * 3:
        shape = natively.shape(rank) if rank < 8 else (2, 1, 2, 1, 3, 1, 2, natively.integer(1, 9))
        x, axes = natively.array(shape, dtype), (*range(1, rank), 0)[:rank]
        check("Transpose", [x], {"axes": axes}, lambda x, axes=axes: x.transpose(axes))
        new = natively.pick([shape[::-1], (x.size,), (1, x.size)])
        check("Reshape", [x], {"shape": new}, lambda x, new=new: x.reshape(new))
        part = natively.array(natively.narrower(shape, natively.integer(0, rank)), dtype)
        check("BroadcastTo", [part], {"shape": shape}, lambda y, x=x: np.broadcast_to(y, x.shape))
        attrs = {"shape": shape, "dtype": np.dtype(dtype)}
        check("Zeros", [], attrs, lambda x=x: np.zeros_like(x))
        check("Ones", [], attrs, lambda x=x: np.ones_like(x))


@pytest.mark.parametrize("dtype", DTYPES)
def test_joining(natively, dtype):
    for rank, count, _ in itertools.product([1, 3], [1, 2, 6], range(3)):
        shape, axis = natively.shape(rank), natively.integer(0, rank)
        parts = [natively.array(shape, dtype) for _ in range(count)]
        natively.check("Stack", parts, {"axis": axis}, lambda *x, axis=axis: np.stack(x, axis))
        axis %= rank
        parts = [np.split(x, [natively.integer(1, shape[axis])], axis)[0] for x in parts]
        natively.check("Concat", parts, {"axis": axis}, lambda *x, at=axis: np.concatenate(x, at))


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_slices(natively, dtype):
    for rank in [1, 2, 3] * 6:
        shape, corner, counts, steps, offsets, index = natively.shape(rank), [], [], [], [], []
        for size in shape:
            step = natively.pick([1, 1, -1, 2, -3]) if size > 2 else natively.pick([1, -1])
            count = natively.integer(1, (size - 1) // abs(step) + 1)
            extent, low = (count - 1) * abs(step) + 1, natively.integer(-2, size + 2)
            inside = max(0, min(low, size - extent))  # A box that sticks out is moved.
            if natively.random.random() < 0.5:
                offsets.append(np.array(low, natively.pick(["int32", "int64"])))
                corner.append(None)
            else:
                corner.append(inside)
            counts.append(count), steps.append(step)
            index.append(np.arange(inside, inside + extent)[::step])
        box = Box(*map(tuple, (corner, counts, steps, counts)))
        x, values, where = (
            natively.array(shape, dtype),
            natively.array(counts, dtype),
            np.ix_(*index),
        )

        def written(x, values, *_, where=where):
            x = x.copy()
            x[where] = values
            return x

        def added(x, values, *_, where=where, written=written):
            return written(x, x[where] + values)

        natively.check("Slice", [x, *offsets], {"box": box}, lambda x, *_, where=where: x[where])
        natively.check("SliceSet", [x, values, *offsets], {"box": box}, written)
        natively.check("SliceAdd", [x, values, *offsets], {"box": box}, added)


@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_gathers_and_scatters(natively, dtype):
    for (rank, count), beyond in itertools.product([(1, 1), (3, 1), (2, 2), (4, 3)] * 2, [0, 3]):
        shape, picks = natively.shape(rank), (natively.integer(1, 5), natively.integer(1, 3))
        indices = [
            natively.random.integers(-n - beyond, n + beyond, picks).astype(kind).T
            for n, kind in zip(shape[:count], ["int32", "int64", "int32"], strict=False)
        ]
        x = natively.array(shape, dtype)
        values = natively.array(picks[::-1] + shape[count:], dtype)

        def scattered(x, values, *indices):
            x = x.copy()
            np.add.at(x, indices, values)
            return x

        attrs = {"zero_fill": natively.pick([False, True])}
        natively.check("Gather", [x, *indices], attrs, None if beyond else lambda x, *at: x[at])
        natively.check("ScatterAdd", [x, values, *indices], {}, None if beyond else scattered)
        natively.check("ScatterSet", [x, values, *indices])


def test_small_matrices(natively):
    for order, columns in itertools.product([1, 2, 3, 7, 32, 33], [1, 4]):
        a = natively.array((order, order), "float64", special=False) + 20 * np.eye(order)[::-1]
        a = natively.pick([a, a.T])
        b = natively.array((order, columns), "float64", special=False)
        natively.check("Solve", [a, b], {"transposed": False}, np.linalg.solve)
        natively.check("Solve", [a, b], {"transposed": True}, lambda a, b: np.linalg.solve(a.T, b))
        natively.check("Inv", [a], {}, np.linalg.inv)
        natively.check("Det", [a], {}, np.linalg.det)
        natively.check("Cofactors", [a], {}, lambda a: np.linalg.det(a) * np.linalg.inv(a).T)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_norms_and_masks_of_gradients(natively, dtype):
    for rank in [1, 2, 3] * 3:
        x, y, z, w = (natively.array(shape, dtype) for shape in [natively.shape(rank)] * 4)
        attrs = {"axis": (natively.integer(0, rank - 1),), "p": 2.0}
        natively.check("NormScale", [x], attrs)
        natively.check("PNorm", [x], attrs)
        natively.check("MaskUnreached", [x, y, z])
        natively.check("ReplaceUnreached", [x, y, z, w])


def box(corner, count, step=1, shape=None):
    return {"box": Box((corner,), (count,), (step,), shape or (count,))}


# An op, the shapes and attributes of a call that it accepts, and then others of the same family.
# Empty shapes and ones that do not fit are both left to Python.
FAMILIES = [
    ("Add", {}, [(2, 3), (3,)], [[(2, 3), (2,)], [(2, 1), (5,)], [(0, 3), (3,)]]),
    ("MatMul", {}, [(2, 3), (3, 4)], [[(2, 3), (4, 4)], [(2, 1), (3, 4)], [(2, 0), (0, 4)]]),
    ("MatMul", {}, [(2, 2, 3), (2, 3, 4)], [[(2, 2, 3), (3, 3, 4)], [(1, 2, 3), (3, 3, 4)]]),
    ("MatMul", {}, [(3,), (3,)], [[(3,), (1,)]]),
    ("Max", {"axis": (0,), "keepdims": False}, [(2, 3)], [[(0, 3)], [(3, 0)]]),
    ("Concat", {"axis": 0}, [(2, 3), (1, 3)], [[(2, 3), (1, 4)], [(2, 3), (2, 1)]]),
    ("Stack", {"axis": 1}, [(2,), (2,)], [[(2,), (3,)], [(2,), (1,)]]),
    ("Stack", {"axis": 0}, [(2,)] * 5, [[(2,)] * 5 + [(3,)], [(1,)] * 7]),
    ("Reshape", {"shape": (6,)}, [(2, 3)], [[(2, 4)], {"shape": (5,)}, {"shape": (-1,)}]),
    ("Reshape", {"shape": (6,)}, [(6,)], [{"shape": (1,) * 9 + (6,)}, {"shape": (2**40,) * 2}]),
    ("BroadcastTo", {"shape": (2, 3)}, [(3,)], [[(2,)], {"shape": (3, 1)}, {"shape": ()}]),
    ("Slice", box(1, 2), [(4,)], [box(0, 2, -1), box(0, 2, 3), box(0, 2, shape=(2, 1))]),
    ("SliceAdd", box(1, 2), [(4,), (2,)], [[(4,), (3,)], [(9,), (2,)], box(1, 3)]),
]


@pytest.mark.parametrize("name, attrs, shapes, others", FAMILIES)
def test_other_sizes_are_accepted_or_refused_as_python_does(cases, name, attrs, shapes, others):
    for other in [shapes, *others]:
        sizes, changed = (shapes, other) if isinstance(other, dict) else (other, attrs)
        cases.check(name, [cases.array(shape, "float32") for shape in sizes], changed)
    assert cases.native_runs


def test_every_op_that_has_a_kernel_is_tried():
    tried = """
    Where Cast Softmax LogSoftmax SoftmaxOrZero SoftmaxBalance MatMul PreciseMatMul Transpose
    Reshape BroadcastTo Zeros Ones Stack Concat Slice SliceSet SliceAdd Gather ScatterAdd
    ScatterSet Solve Inv Det Cofactors PNorm NormScale MaskUnreached ReplaceUnreached
    AttentionScores
    """.split()
    # CheckNumerics shares Identity's form.
    assert NATIVE.keys() - {*ELEMENTWISE, *REDUCTIONS, *tried} <= {"CheckNumerics"}
