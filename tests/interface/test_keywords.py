"""A keyword of NumPy or SciPy is honoured, or raises; with nothing recorded it always works.

The installed libraries' signatures say which keywords there are, so one with no sample fails.
"""

import contextlib
import functools
import importlib
import inspect
import itertools
import operator
import random
import re
import warnings
import zlib

import jax
import numpy as np
import pytest
import scipy.sparse

import autotape as at
import autotape.numpy as anp
import autotape.scipy as sp
from autotape.interface.numpy_dispatch import op_for
from autotape.numpy._arrays import functions
from autotape.scipy._scientific.sparse import building, solving
from tests.interface.keyword_samples import CALLS, PASSED_ON, SHARED, given, names

pytestmark = pytest.mark.filterwarnings("ignore")  # `check` compares the deprecations.
for _module in """
constants fft fftpack integrate interpolate linalg ndimage optimize optimize.elementwise signal
sparse.linalg spatial.distance special stats
""".split():
    importlib.import_module(f"autotape.scipy.{_module}")
SAMPLES = {name: text for group, text in CALLS.items() for name in group.split()}
IGNORE_OUT = ("fft.hfft", "fft.ifft2", "fft.irfft2")  # In some versions of NumPy
MIXTURES = 2  # Random sets of keywords, for each function


def find(name, is_ours=False):
    """The library's function of that name, or autotape's. A generator is a new one each time."""
    owner, path = (anp, sp) if is_ours else (np, scipy), name.split(".")
    owner, path = (owner[1], path[1:]) if path[0] == "scipy" else (owner[0], path)
    if "Generator" in path:
        return getattr(owner.random.default_rng(0), path[-1])
    return functools.reduce(lambda x, part: getattr(x, part, None), path, owner)


def test_every_mirrored_function_has_a_sample():
    mirrored = {*functions._versions, *functions._replacements}
    for module in (np, np.linalg, np.fft):
        members = (getattr(module, name) for name in module.__all__)
        mirrored |= {f for f in members if not isinstance(f, np.ufunc | type) and op_for(f)}
    for module, versions in [(scipy.sparse, building), (scipy.sparse.linalg, solving)]:
        members = (getattr(module, name) for name in versions.VERSIONS)
        mirrored |= {f for f in members if not isinstance(f, type)}
    sampled = {find(name) for name in [*SAMPLES, *PASSED_ON]}
    assert sorted(f.__name__ for f in mirrored - sampled) == []


def signature_of(real):
    try:
        return inspect.signature(real)
    except ValueError:  # NumPy's functions in C have signatures only from 2.4 on.
        pytest.skip("The installed library gives no signature.")


class Sample:
    def __init__(self, name):
        self.name, self.signature = name, signature_of(find(name))
        self.seed = zlib.crc32(name.encode())
        self._names = names(self.seed)
        arguments, _, values = SAMPLES[name].partition(" | ")
        self.args, self.kwargs = eval(f"call({arguments})", self._names)
        self._own = dict(re.findall(r"(\w+)=([^;]*)", values))
        # The arguments that can have a name, so that another value can take their place
        self._positions = [
            p.name for p in self.signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD
        ][: len(self.args)]

    def choices(self):
        """For each keyword, the sets of arguments that try it."""
        parameters = self.signature.parameters.values()
        keywords = [p.name for p in parameters if p.default is not p.empty]
        if any(p.kind is p.VAR_KEYWORD for p in parameters):
            keywords += [name for name in self._own if name not in keywords]
        texts = SHARED | self._own
        assert [name for name in keywords if name not in texts and name != "out"] == []
        return [
            [
                {name: x.value} | x.others if isinstance(x, given) else {name: x}
                for x in eval(f"[{texts[name]}]", self._names)
            ]
            for name in keywords
            if name != "out"
        ]

    def calls(self):
        """The plain call, and each keyword alone."""
        changes = [{}, *(each for choice in self.choices() for each in choice)]
        if "out" in self.signature.parameters:
            result, _ = outcome(find(self.name), self.args, self.kwargs)
            changes.append({"out": jax.tree.map(lambda y: np.zeros(y.shape, y.dtype), result)})
            if self.name not in IGNORE_OUT:
                changes.append({"out": jax.tree.map(lambda y: np.zeros(y.shape, np.int32), result)})
        return list(map(self._changed, changes))

    def mixtures(self):
        """Random pairs of keywords, and a call with all its arguments by name, or by position."""
        choices, rng = self.choices(), random.Random(self.seed)
        for _ in range(MIXTURES if len(choices) > 1 else 0):
            first, second = map(rng.choice, rng.sample(choices, 2))
            yield self._changed(first | second)
        yield from self._other_spellings(rng.choice(rng.choice(choices)) if choices else {})

    def _changed(self, change):
        args = [change.get(name, x) for name, x in zip(self._positions, self.args, strict=False)]
        named = {name: x for name, x in change.items() if name not in self._positions}
        return (*args, *self.args[len(args) :]), self.kwargs | named

    def _other_spellings(self, change):
        kinds = {name: p.kind for name, p in self.signature.parameters.items()}
        if set(kinds.values()) & {inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD}:
            return
        count = list(kinds.values()).count(inspect.Parameter.POSITIONAL_ONLY)
        named = dict(zip(self._positions[count:], self.args[count:], strict=True)) | self.kwargs
        yield self.args[:count], named
        if change.keys().isdisjoint(self._positions):
            bound = self.signature.bind(*self.args, **self.kwargs | change)
            bound.apply_defaults()
            # A bare `object` is the library's private mark for an argument that was left out.
            yield bound.args, {k: x for k, x in bound.kwargs.items() if type(x) is not object}


def outcome(function, args, kwargs, convert=np.copy, is_recorded=False):
    """The result or the error, and the array that a function with no result has written to."""
    arrays = []

    def converted(x):
        if isinstance(x, np.ndarray):
            arrays.append(x := convert(x))
        elif scipy.sparse.issparse(x) and convert is not np.copy:
            arrays.append((x := sp.sparse.csc_array(x)).data)
        return x

    args, kwargs = jax.tree.map(converted, (args, kwargs))
    with at.Tape() if is_recorded else contextlib.nullcontext() as tape:
        if is_recorded:
            tape.watch([x for x in arrays if x.dtype.kind in "fc"])
        try:
            result = function(*args, **kwargs)
        except Exception as error:
            return error, None
    if convert is not np.copy and kwargs.get("out") is not None:
        assert all(jax.tree.leaves(jax.tree.map(operator.is_, result, kwargs["out"])))
    return result, arrays[0] if result is None else None


def parts(result):
    """The arrays and the other plain values in a result."""
    if sp.sparse.issparse(result):
        return [result.toarray()]
    if hasattr(result, "solve") or inspect.isroutine(result):  # Sparse factors
        return [getattr(result, "solve", result)(np.ones(3))]
    if hasattr(result, "tck"):
        return parts(result.tck)
    if hasattr(result, "root"):
        return [result.root, result.converged]
    if isinstance(result, dict):  # Of a solver. The rest of it reports on the work.
        keys = "x", "fun", "t", "y", "t_events", "bracket"
        return parts([result[key] for key in keys if key in result])
    if isinstance(result, tuple | list):
        return [part for item in result for part in parts(item)]
    return [result]


def assert_same(name, kwargs, actual, expected):
    for ours, theirs in zip(parts(actual), parts(expected), strict=True):
        if not isinstance(theirs, np.ndarray | np.generic | float | int):
            assert ours == theirs
            continue
        if "order" in kwargs and isinstance(theirs, np.ndarray):
            assert ours.flags.f_contiguous == theirs.flags.f_contiguous, "Its order differs."
        if "writeable" in kwargs:
            assert ours.flags.writeable == theirs.flags.writeable
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if not name.startswith("empty"):
            tolerance = 1e-5 if theirs.dtype.char in "fF" else 1e-9
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance)
    if kwargs.get("format"):
        assert actual[0].format == expected[0].format


def with_deprecations(*arguments):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = outcome(*arguments)
    return result, {str(w.message) for w in caught if issubclass(w.category, DeprecationWarning)}


def check(name, args, kwargs, is_recorded, must_refuse):
    expected, theirs = with_deprecations(find(name), args, kwargs)
    if isinstance(expected[0], Exception) and not must_refuse:
        return
    actual, ours = with_deprecations(find(name, is_ours=True), args, kwargs, anp.array, is_recorded)
    assert not ours - theirs, f"It uses what is deprecated: {ours - theirs}"
    if isinstance(expected[0], Exception):
        assert isinstance(actual[0], Exception), f"The library raises {expected[0]!r}."
    elif isinstance(actual[0], Exception):
        assert is_recorded and isinstance(actual[0], at.errors.UnimplementedError), repr(actual[0])
    else:
        assert_same(name, kwargs, actual, expected)


@pytest.mark.parametrize("name", [name for name in SAMPLES if find(name) is not None])
def test_keywords(name):
    sample, faults = Sample(name), []
    assert not isinstance(outcome(find(name), sample.args, sample.kwargs)[0], Exception)
    # A mixture that the library refuses may mean something here.
    for calls, must_refuse in [(sample.calls(), True), (sample.mixtures(), False)]:
        for (args, kwargs), is_recorded in itertools.product(calls, (False, True)):
            try:
                check(name, args, kwargs, is_recorded, must_refuse)
            except (AssertionError, ValueError) as error:
                shown = {key: getattr(x, "dtype", x) for key, x in kwargs.items()}
                faults.append(f"{len(args)} arguments, {shown}, {is_recorded=}: {error}")
    assert not faults, "\n".join(faults)
