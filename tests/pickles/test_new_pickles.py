"""A new pickle names only public paths, so that it still opens after files have moved."""

import pickle

import cloudpickle
import optax
import pytest

import autotape as at
from tests.pickles import checks, program, samples


@pytest.fixture(scope="module")
def made():
    return samples.values() | samples.programs()


def test_every_sample_has_a_check(made):
    assert made.keys() == checks.ALL.keys()


@pytest.mark.parametrize("name", checks.ALL)
def test_a_sample_names_only_public_paths_and_opens(made, name):
    for protocol in (2, pickle.HIGHEST_PROTOCOL):
        for data in (pickle.dumps(made[name], protocol), cloudpickle.dumps(made[name], protocol)):
            assert samples.private_names_in(data) == set()
            checks.ALL[name](pickle.loads(data))


@pytest.mark.parametrize("module", samples.PUBLIC_MODULES)
def test_public_objects_name_only_public_paths(module):
    objects = dict(samples.public_objects([module]))
    if module.startswith(("autotape.numpy.random", "autotape.scipy")):
        # Pickle refuses a function that has the path of NumPy's or SciPy's but is not that one.
        objects = {path: x for path, x in objects.items() if samples.can_be_pickled(x)}
    named = {path: samples.private_names_in(pickle.dumps(x)) for path, x in objects.items()}
    assert {path: names for path, names in named.items() if names} == {}


def test_an_optimizer_of_optax_names_only_public_paths():
    model = program.Model()
    pair = model, at.Optimizer(optax.adam(0.1), model)
    data = pickle.dumps(pair)
    assert samples.private_names_in(data) == set()
    assert program.train(*pickle.loads(data)) == program.train(*pair)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_the_scan_finds_private_names(protocol):
    """The second name's module is stored as a reference to the first's."""
    from autotape.support.naming import publish, publish_under

    data = pickle.dumps([at.sin, publish, {"key": publish_under}], protocol)
    expected = {f"autotape.support.naming:{name}" for name in ("publish", "publish_under")}
    assert samples.private_names_in(data) == expected


def test_an_error_about_arguments_names_the_function_that_was_called():
    with pytest.raises(TypeError, match=r"^take\(\) missing"):
        at.take([1.0])
    with pytest.raises(TypeError, match=r"^Tensor.take\(\) missing"):
        at.asarray([1.0]).take()
