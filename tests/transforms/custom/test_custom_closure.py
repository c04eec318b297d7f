import collections
import concurrent.futures
import dataclasses
import functools
import queue
import tracemalloc
import types

import numpy as np
import pytest
import scipy.sparse

import autotape as at
import autotape.numpy as anp

X = np.float32([1, 2])
RATE = 2.0


def slope_after(f, change):
    x = at.Variable(X)
    with at.Tape() as tape:
        y = f(x)
    change()
    return tape.gradient(y, x).tolist()


@pytest.mark.parametrize("wrap", [lambda f: f, at.function, at.checkpoint])
@pytest.mark.parametrize("trainable", [True, False])
def test_a_variable_keeps_the_value_that_the_body_read(wrap, trainable):
    w = at.Variable(3.0, trainable=trainable)

    @at.custom_gradient
    def scaled(x):
        return x * w, lambda g, variables=(): (g * w, [at.sum(g * x)]) if variables else g * w

    assert slope_after(wrap(scaled), lambda: w.assign(10.0)) == [3, 3]
    assert w.item() == 10
    assert slope_after(wrap(scaled), lambda: w.assign(1.0)) == [10, 10]


def test_the_earlier_value_still_gives_the_variable_a_second_derivative():
    w, x = at.Variable(3.0), at.Variable(2.0)

    @at.custom_gradient
    def scaled(x):
        return x * w * w, lambda g, variables: (g * w * w, [2 * g * x * w])

    with at.Tape() as outer:
        with at.Tape() as inner:
            y = scaled(x)
        w.assign(10.0)
        slope = inner.gradient(y, x)
    assert (slope.item(), outer.gradient(slope, w).item()) == (9, 6)


@pytest.mark.parametrize("library", [np, anp])
@pytest.mark.parametrize("given", ["by position", "by keyword", "in a dict", "closed over"])
def test_an_array_that_changes_after_the_call(library, given):
    buffer = library.array([3, 4], np.float32)

    @at.custom_gradient
    def weighted(x, w=None, options=None):
        if given == "closed over":
            return x * buffer, lambda g: g * buffer
        if given == "in a dict":
            return x * options["w"], lambda g: g * options["w"]
        return x * w, lambda g: (g * w, None) if given == "by position" else g * w

    def call(x):
        if given == "by position":
            return weighted(x, buffer)
        return weighted(x, w=buffer, options={"w": buffer})

    assert slope_after(call, lambda: buffer.fill(0)) == [3, 4]
    assert buffer.tolist() == [0, 0]


def test_a_loop_variable_and_a_global(monkeypatch):
    def product(x):
        for factor in (2.0, 5.0):

            @at.custom_gradient
            def scaled(x):
                def times(v):
                    return v * factor * RATE  # noqa: B023

                return x * factor * RATE, lambda g: times(g)  # noqa: B023

            x = scaled(x)
        return x

    assert slope_after(product, lambda: monkeypatch.setitem(globals(), "RATE", 7.0)) == [40, 40]
    assert RATE == 7


def test_what_only_backward_uses_may_be_tuned_after_the_forward_pass():
    strength, weight = 1.0, at.Variable(1.0, trainable=False)
    reverse = at.custom_gradient(lambda x: (x, lambda g: -strength * weight * g))

    def tune():
        nonlocal strength
        strength = 2.0
        weight.assign(3.0)

    assert slope_after(reverse, tune) == [-6, -6]


def test_backward_may_keep_state_that_the_body_reads():
    array, variable, count = np.zeros(1, np.float32), at.Variable(0.0, trainable=False), 0

    @at.custom_gradient
    def counted(x):
        def backward(g):
            nonlocal count
            count += 1
            array[0] += 1
            variable.assign(variable + 1)
            return g

        return x + array + variable + count, backward

    slope_after(lambda x: counted(counted(counted(x))), lambda: None)
    assert (array[0], variable.item(), count) == (3, 3, 3)


def slope_of_two_calls(scaled, set_scale):
    """Of `5 * (2 * x)`, if `scaled` multiplies by the scale."""

    def f(x):
        for scale in (2.0, 5.0):
            set_scale(scale)
            x = scaled(x)
        set_scale(7.0)
        return x

    return at.grad(f)(at.asarray(1.0)).item()


@dataclasses.dataclass(slots=True)
class Slotted:
    scale: float = 0.0


class Plain:
    scale = 2.0

    def __init__(self):
        self.strength = 1.0

    def times(self, x):
        return self.scale * x


@pytest.mark.parametrize("wrap", [lambda f: f, at.checkpoint])
@pytest.mark.parametrize(
    "make", [types.SimpleNamespace, Slotted, Plain, at.Module, lambda: types.ModuleType("config")]
)
def test_an_attribute_that_changes_after_the_body(wrap, make):
    layer = make()
    scaled = at.custom_gradient(lambda x: (layer.scale * x, lambda g: layer.scale * g))
    assert slope_of_two_calls(wrap(scaled), lambda x: setattr(layer, "scale", x)) == 10
    assert layer.scale == 7


@pytest.mark.parametrize(
    "make",
    [
        dict,
        lambda: [0.0],
        lambda: collections.defaultdict(float),
        lambda: collections.deque([0.0], 1),
        collections.OrderedDict,
        collections.UserDict,
        lambda: np.zeros(1, np.float32),
    ],
)
def test_an_item_that_changes_after_the_body(make):
    items = make()
    scaled = at.custom_gradient(lambda x: (items[0] * x, lambda g: items[0] * g))
    assert slope_of_two_calls(scaled, lambda x: items.__setitem__(0, x)) == 10
    assert items[0] == 7


def test_a_librarys_sparse_matrix_that_changes_after_the_body():
    matrix = scipy.sparse.csr_array(np.ones((1, 1), np.float32))
    scaled = at.custom_gradient(lambda x: (float(matrix.sum()) * x, lambda g: matrix.sum() * g))
    assert slope_of_two_calls(scaled, lambda x: matrix.data.fill(x)) == 10


@pytest.mark.parametrize("form", ["lambda", "method", "partial", "default", "transformed"])
@pytest.mark.parametrize("place", ["instance", "class"])
def test_a_change_behind_a_method(form, place):
    class Layer(Plain):
        def times(self, x):
            return super().times(x)

    layer = Layer()
    backward = {
        "lambda": lambda g: layer.times(g),
        "method": layer.times,
        "partial": functools.partial(Layer.times, layer),
        "default": lambda g, layer=layer: layer.times(g),
        "transformed": at.checkpoint(layer.times),
    }[form]
    scaled = at.custom_gradient(lambda x: (layer.times(x), backward))
    holder = layer if place == "instance" else Layer
    assert slope_of_two_calls(scaled, lambda x: setattr(holder, "scale", x)) == 10


@pytest.mark.parametrize("form", ["def", "lambda", "outer lambda", "method"])
def test_a_backward_that_the_body_calls_too(form):
    layer = Plain()
    outer = lambda v: layer.scale * v  # noqa: E731

    def with_def(x):
        def apply(v):
            return layer.scale * v

        return apply(x), apply

    def with_lambda(x):
        apply = lambda v: layer.scale * v  # noqa: E731
        return apply(x), apply

    body = {
        "def": with_def,
        "lambda": with_lambda,
        "outer lambda": lambda x: (outer(x), outer),
        "method": lambda x: (layer.times(x), layer.times),
    }[form]
    assert slope_of_two_calls(at.custom_gradient(body), lambda x: setattr(layer, "scale", x)) == 10


@pytest.mark.parametrize("form", ["method", "partial", "factory"])
def test_a_backward_from_outside_the_body_may_be_tuned(form):
    class Reversal(Plain):
        def backward(self, g):
            return -self.strength * g

        def make_backward(self):
            return lambda g: -self.strength * g

    layer = Reversal()
    body = {
        "method": lambda x: (x, layer.backward),
        "partial": lambda x: (x, functools.partial(Reversal.backward, layer)),
        "factory": lambda x: (x, layer.make_backward()),
    }[form]
    assert slope_after(at.custom_gradient(body), lambda: setattr(layer, "strength", 3)) == [-3, -3]


def test_an_attribute_that_comes_to_hide_the_classs():
    layer = Plain()
    scaled = at.custom_gradient(lambda x: (layer.scale * x, lambda g: layer.scale * g))
    assert slope_after(scaled, lambda: setattr(layer, "scale", 9.0)) == [2, 2]


def test_a_global_that_the_body_reads_through_a_helper(monkeypatch):
    def times(x):
        return RATE * x

    scaled = at.custom_gradient(lambda x: (times(x), lambda g: RATE * g))
    assert slope_of_two_calls(scaled, lambda x: monkeypatch.setitem(globals(), "RATE", x)) == 10


def test_a_layer_that_saves_its_input_on_itself_and_is_used_twice():
    class Square:
        @at.custom_gradient
        def __call__(self, x):
            self.saved = x
            return x * x, lambda g: 2 * self.saved * g

    square = Square()
    assert at.grad(lambda x: square(square(x)))(3.0).item() == 4 * 3**3


def test_a_variable_that_the_body_reads_as_a_number():
    w = at.Variable(3)
    scaled = at.custom_gradient(lambda x: (x * w.item(), lambda g: g * w.item()))
    assert slope_after(scaled, lambda: w.assign(10)) == [3, 3]


@pytest.mark.parametrize("name", ["strength", "scale"])  # Set on the instance, and on the class
def test_an_attribute_that_only_backward_uses_may_be_tuned(name):
    class Reversal(Plain):
        @at.custom_gradient
        def __call__(self, x):
            def tuned(g):
                return g * self.strength * self.scale

            return self.sign * x, lambda g: -self.sign * tuned(g)

    layer = Reversal()
    layer.sign = 1.0
    expected = {"strength": -6, "scale": -3}[name]
    assert slope_after(layer, lambda: vars(layer).update({name: 3, "sign": 0})) == [expected] * 2


def test_backward_may_keep_state_in_containers_and_attributes():
    log, state, layer = [], {"scale": 2.0, "calls": 0}, Plain()

    @at.custom_gradient
    def scaled(x):
        def backward(g):
            log.append("backward")
            state["calls"] = state["calls"] + 1
            layer.strength += 1
            return g * state["scale"]

        log.append("body")
        return x * state["scale"] + layer.strength, backward

    assert slope_after(lambda x: scaled(scaled(x)), lambda: log.append("loss")) == [4, 4]
    assert log == ["body", "body", "loss", "backward", "backward"]
    assert (state["calls"], layer.strength) == (2, 3)


def test_a_write_that_would_go_to_the_private_copy_is_an_error():
    layer = Plain()

    @at.custom_gradient
    def scaled(x):
        def backward(g):
            layer.last_gradient = g
            return layer.scale * g

        return layer.scale * x, backward

    with pytest.raises(at.errors.FailedPreconditionError, match="write would be lost"):
        slope_of_two_calls(scaled, lambda x: setattr(layer, "scale", x))


def test_a_change_behind_a_wrapper_that_cannot_be_copied_is_an_error():
    layer = Plain()
    scale = functools.lru_cache(0)(lambda: layer.scale)
    scaled = at.custom_gradient(lambda x: (scale() * x, lambda g: scale() * g))
    with pytest.raises(at.errors.FailedPreconditionError, match="cannot be copied"):
        slope_of_two_calls(scaled, lambda x: setattr(layer, "scale", x))


def test_another_thread_sees_no_rollback_and_loses_no_write():
    scale, seen, pool = 2.0, [], concurrent.futures.ThreadPoolExecutor(1)
    jobs = queue.SimpleQueue()

    def set_scale(value):
        nonlocal scale
        seen.append(scale)
        scale = value

    @at.custom_gradient
    def scaled(x):
        def backward(g):
            pool.submit(jobs.get(), 4.0).result()
            return scale * g

        return scale * x, backward

    jobs.put(set_scale)
    with pool:
        assert slope_after(scaled, lambda: set_scale(3.0)) == [2, 2]
    assert (seen, scale) == ([2, 3], 4)


def test_an_array_that_does_not_change_is_copied_once():
    table = np.ones(100_000, np.float32)
    scaled = at.custom_gradient(lambda x: (x * table[0], lambda g: g * table[0]))
    with at.Tape():
        y = scaled(at.Variable(1.0))
        tracemalloc.start()
        try:
            for _ in range(20):
                y = scaled(y)
            held = tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert held < 2 * table.nbytes
