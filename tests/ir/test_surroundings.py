import argparse
import array
import collections
import dataclasses
import types

import pytest
import scipy.sparse

import autotape as at
from autotape.ir.surroundings import surroundings


@dataclasses.dataclass(slots=True)
class Slotted:
    rate: float


class Base:
    rate = 2.0


class Derived(Base):
    pass


class WithProperty:
    rate = property(lambda self: RATES[0])


RATES = [2.0]
HOLDERS = {
    "slots": lambda: Slotted(2.0),
    "namespace": lambda: argparse.Namespace(rate=2.0),
    "module": lambda: types.ModuleType("config"),
}
SEQUENCES = {
    "deque": lambda: collections.deque([2.0]),
    "user dict": lambda: collections.UserDict({0: 2.0}),
    "chain map": lambda: collections.ChainMap({0: 2.0}),
    "array": lambda: array.array("d", [2.0]),
    "long": lambda: collections.deque([2.0] * 20_001),
}


def before_and_after(f, change):
    """The slopes, on which a lifted function, a traced one and a new lift must agree."""
    kept = at.lift(f), at.function(f)
    (first,) = {at.grad(each)(1.0).item() for each in (*kept, at.lift(f))}
    change()
    (second,) = {at.grad(each)(1.0).item() for each in (*kept, at.lift(f))}
    return first, second


@pytest.mark.parametrize("kind", HOLDERS)
def test_lifting_again_sees_a_new_attribute(kind):
    holder = HOLDERS[kind]()
    holder.rate = 2.0
    change = lambda: setattr(holder, "rate", 3.0)  # noqa: E731
    assert before_and_after(lambda x: x * holder.rate, change) == (2, 3)


@pytest.mark.parametrize("kind", SEQUENCES)
def test_lifting_again_sees_a_new_item(kind):
    items = SEQUENCES[kind]()
    last = len(items) - 1
    change = lambda: items.__setitem__(last, 3.0)  # noqa: E731
    assert before_and_after(lambda x: x * items[last], change) == (2, 3)


def test_lifting_again_sees_bases_properties_and_sparse_matrices(monkeypatch):
    derived, computed, matrix = Derived(), WithProperty(), scipy.sparse.csr_array([[2.0]])
    for f, change in [
        (lambda x: x * derived.rate, lambda: monkeypatch.setattr(Base, "rate", 3.0)),
        (lambda x: x * computed.rate, lambda: monkeypatch.setitem(globals(), "RATES", [3.0])),
        (lambda x: x * matrix.toarray()[0, 0], lambda: matrix.data.fill(3.0)),
    ]:
        assert before_and_after(f, change) == (2, 3)


@pytest.mark.parametrize("make", [*HOLDERS.values(), *SEQUENCES.values(), Derived])
def test_nothing_changed(make):
    holder = make()
    f = lambda: holder  # noqa: E731
    assert surroundings(f) == surroundings(f)
