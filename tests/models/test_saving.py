import json
import os
import sys

import jax
import numpy as np
import optax
import pytest
import safetensors.numpy

import autotape as at
import autotape.numpy as anp
import autotape.scipy as sp
from autotape.errors import DataLossError, FailedPreconditionError, InvalidArgumentError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def pair(value=0.0):
    return {"a": at.Variable([value] * 2), "b": at.Variable([value] * 3)}


def assert_refused(path, error, message):
    nest = pair()
    with pytest.raises(error, match=message):
        at.restore(path, nest)
    assert not any(v.any() for v in nest.values())


class Run(at.Module):
    def __init__(self, seed):
        self.w, self.noise = at.Variable([1.0, seed]), at.random.default_rng(seed)
        self.data, self.legacy = np.random.default_rng(seed), np.random.RandomState(seed)
        self.optimizer = at.Optimizer(optax.adam(optax.linear_schedule(0.1, 0, 9)), self)

    @at.function
    def step(self, x):
        with at.Tape() as tape:
            loss = at.sum((self.w * x - self.noise.normal(size=2)) ** 2)
        self.optimizer.apply(tape.gradient(loss, self))
        return loss

    def losses(self):
        return [self.step(self.data.random() + self.legacy.normal()).item() for _ in range(3)]


def test_resuming_reproduces_the_run(path):
    whole, resumed = Run(0), Run(1)
    whole.losses()
    at.save(path, {"run": whole})
    at.restore(str(path), {"run": resumed})
    assert resumed.losses() == whole.losses()
    names = safetensors.numpy.load_file(path).keys()
    assert {"run.w", "run.noise.state", "run.data", "run.optimizer.state.0.mu.w"} <= names


@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_every_dtype_keeps_its_bits(path, shape):
    dtypes = "bool int8 uint64 bfloat16 float16 float64 complex64 complex128 float8_e4m3fn".split()
    values = np.linspace(1, 2, np.prod(shape, dtype=int)).reshape(shape[::-1]).T
    arrays = {d: np.asarray(values * (1 + 2j if "complex" in d else 1)).astype(d) for d in dtypes}
    with jax.enable_x64(True):
        saved = {d: at.Variable(x) for d, x in arrays.items()}
        blank = {d: at.Variable.uninitialized(shape, d) for d in dtypes}
    at.save(path, saved)
    at.restore(path, blank)
    assert [d for d in dtypes if blank[d].numpy().tobytes() != arrays[d].tobytes()] == []


def test_restores_a_part_and_a_file_of_another_program(path):
    safetensors.numpy.save_file({"a": np.float32([1, 2]), "other": np.zeros(1)}, path)
    a = at.Variable([0.0, 0.0])
    at.restore(path, {"a": a, "activation": jax.nn.relu}, allow_extra=True)
    assert a.tolist() == [1, 2]


@pytest.mark.parametrize(
    "change, message",
    [
        ({"b": None}, "no entry 'b'"),
        ({"c": at.Variable(1.0)}, "entry 'c'.*allow_extra"),
        ({"b": at.Variable([1.0])}, r"entry 'b' has shape \(1,\)"),
        ({"b": at.Variable([1, 2, 3])}, "entry 'b' .* dtype int32"),
    ],
)
def test_a_mismatch_names_the_entry_and_changes_nothing(path, change, message):
    at.save(path, pair(1.0) | change)
    assert_refused(path, InvalidArgumentError, message)


def test_a_bad_target_changes_nothing(path):
    at.save(path, [at.Variable(1.0), np.random.default_rng(0), at.Variable(1.0)])
    first, last = at.Variable(0.0), at.Variable(0.0)
    with pytest.raises(InvalidArgumentError, match="entry '1' is not the state"):
        at.restore(path, [first, np.random.Generator(np.random.Philox()), last])
    last.destroy()
    with pytest.raises(FailedPreconditionError, match="entry '2' .* destroyed"):
        at.restore(path, [first, np.random.default_rng(1), last])
    assert first == 0


@pytest.mark.parametrize(
    "damage, message",
    [
        (lambda data: data[:-1], "entry 'b' is cut short"),
        (lambda data: data[:-1] + b"\0", "entry 'b' does not match its checksum"),
        (lambda data: data.replace(b"F32", b"I32", 1), "entry 'a' does not match"),
        (lambda data: data.replace(b'"b":', b'"c":'), "entry 'b'"),
        (lambda data: data.replace(b"crc32", b"crc33"), "metadata"),
        (lambda data: data[:20], "not safetensors"),
        (lambda data: b"", "not safetensors"),
    ],
)
def test_damage_is_found_and_changes_nothing(path, damage, message):
    at.save(path, pair(1.0))
    path.write_bytes(damage(path.read_bytes()))
    assert_refused(path, DataLossError, message)


def test_a_missing_file_and_a_later_format(path):
    assert_refused(path, FileNotFoundError, path.name)
    with pytest.raises(FileNotFoundError, match="folder is missing"):
        at.save(path / "inner", pair())
    safetensors.numpy.save_file({}, path, {"autotape.format": "2"})
    assert_refused(path, at.errors.UnimplementedError, "format version 2")


@pytest.mark.parametrize("failure", [OSError("No space left"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file(path, monkeypatch, failure):
    def fail(_):
        raise failure

    at.save(path, pair())
    old = path.read_bytes()
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        at.save(path, pair(1.0))
    assert (path.read_bytes(), list(path.parent.iterdir())) == (old, [path])


@pytest.mark.parametrize(
    "nest, message",
    [
        ({"step": 3}, "int as the entry 'step'"),
        ({"w": at.asarray(1.0)}, "Tensor as the entry 'w'"),
        ({"w": at.Variable.uninitialized((), float)}, "entry 'w' .* uninitialised"),
        (at.Module(), "no Variable"),
    ],
)
def test_refuses_what_could_not_be_restored(path, nest, message):
    with pytest.raises(at.errors.AutotapeError, match=message):
        at.save(path, nest)
    assert not path.exists()


@pytest.mark.parametrize("action", [at.save, at.restore])
def test_says_what_it_needs(path, action, monkeypatch):
    nest = pair()
    with pytest.raises(FailedPreconditionError, match="in a traced function"):
        at.function(lambda: action(path, nest))()
    monkeypatch.setitem(sys.modules, "safetensors.numpy", None)
    with pytest.raises(ImportError, match=r"autotape\[save\]"):
        action(path, nest)


def with_hidden_state(value):
    model, gain = at.Module(), at.Variable(value)
    model.w, model.scale = at.Variable(value), lambda: gain
    model.mean, model.counts = anp.full(2, value), np.full(2, int(value))
    model.links = sp.sparse.csr_array(np.eye(2) * value)
    model.constants = [anp.float64(value), np.broadcast_to(value, 2), np.array(["a"])]
    return model


def hidden_state(model):
    return [model.scale().item(), model.mean[1], model.counts[1], model.links[1, 1]]


def test_saves_arrays_and_closures(path):
    at.save(path, with_hidden_state(3.0))
    at.restore(path, model := with_hidden_state(1.0))
    assert hidden_state(model) == [3] * 4 and model.constants[0] == model.constants[1][0] == 1
    model.links = sp.sparse.csr_array(np.eye(2)[::-1])
    with pytest.raises(InvalidArgumentError, match="other places"):
        at.restore(path, model)
    model.mean = np.ma.zeros(2)
    with pytest.raises(InvalidArgumentError, match="'mean' is a masked array"):
        at.save(path, model)


def test_a_file_from_before_arrays_were_saved_opens(path):
    at.save(path, {"w": at.Variable(3.0)})
    model = with_hidden_state(1.0)
    with pytest.raises(InvalidArgumentError, match="no entry 'counts'"):
        at.restore(path, model)
    with safetensors.safe_open(path, "np") as file:
        metadata = file.metadata()
    del metadata["autotape.arrays"]
    safetensors.numpy.save_file({"w": np.array(3, "f")}, path, metadata)
    at.restore(path, model)
    assert model.w == 3 and hidden_state(model) == [1] * 4


@pytest.mark.parametrize("names", [["a.w"], ["b.w"], ["tied"], ["a.w", "b.w", "tied"]])
def test_a_tied_variable_restores_under_any_name(path, names):
    model = at.Module()
    model.a = model.b = {"w": at.Variable(0.0)}
    model.tied = model.a["w"]
    safetensors.numpy.save_file(dict.fromkeys(names, np.array(2, "f")), path)
    at.restore(path, model)
    safetensors.numpy.save_file({"b.w": np.array(3, "f"), "tied": np.array(4, "f")}, path)
    with pytest.raises(InvalidArgumentError, match="differ, but are tied"):
        at.restore(path, model, allow_extra=True)
    assert model.tied == 2


@pytest.mark.parametrize("module", [np, anp])
def test_a_restored_generator_spawns_the_next_children(path, module):
    saved, restored = module.random.default_rng(0), module.random.default_rng(1)
    saved.spawn(2)
    at.save(path, saved)
    at.restore(path, restored)
    assert restored.random() == saved.random()
    assert restored.spawn(1)[0].random() == np.random.default_rng(0).spawn(3)[2].random()


@pytest.mark.parametrize("code, dtype", [("F8_E4M3", "float8_e4m3fn"), ("F8_E5M2", "float8_e5m2")])
def test_restores_float8_from_another_program(path, code, dtype):
    header = json.dumps({"w": {"dtype": code, "shape": [2], "data_offsets": [0, 2]}}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + np.array([1, 2], dtype).tobytes())
    at.restore(path, nest := {"w": at.Variable(np.zeros(2, dtype))})
    assert nest["w"].tolist() == [1, 2]


def test_allow_missing_leaves_alone_what_the_file_lacks(path):
    at.save(path, {"a": pair(1.0)["a"]})
    assert_refused(path, InvalidArgumentError, "allow_missing=True")
    at.restore(path, nest := pair(2.0), allow_missing=True)
    assert (nest["a"].tolist(), nest["b"].tolist()) == ([1.0] * 2, [2.0] * 3)
    with pytest.raises(InvalidArgumentError, match="no entry 'model.a'"):
        at.restore(path, {"model": pair()}, allow_missing=True, allow_extra=True)


@pytest.mark.parametrize("saved", ["float64", "float16", "bfloat16", "float8_e4m3fn"])
def test_cast_converts_between_floats(path, saved):
    at.save(path, {"a": np.array([1.5, -2], saved), "b": np.ones(3, saved)})
    assert_refused(path, InvalidArgumentError, "cast=True")
    nest = {"a": at.Variable(at.zeros(2, jax.numpy.bfloat16)), "b": np.zeros(3, "f")}
    at.restore(path, nest, cast=True)
    assert (nest["a"].tolist(), nest["b"].tolist()) == ([1.5, -2.0], [1.0] * 3)


@pytest.mark.parametrize(
    ("b", "message"), [(1e300, "overflows float32"), (1, "dtype int64"), (1j, "dtype complex")]
)
def test_cast_loses_nothing_but_digits(path, b, message):
    at.save(path, {"a": np.ones(2), "b": np.full(3, b)})
    with pytest.raises(InvalidArgumentError, match=message):
        at.restore(path, nest := pair(), cast=True)
    assert not nest["a"].any()
