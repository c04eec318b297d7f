"""What the releases wrote still opens. `samples.py` made the fixtures, with their code."""

import inspect
import pickle
import pkgutil
import subprocess
import sys

import pytest

import autotape as at
from autotape._old_pickles import NEW_PATHS
from tests.pickles import checks, program, samples

FIXTURES = sorted(samples.HERE.glob("*.pickle"))
COMMITS = ["05d0770", "83fafcc"]


def loaded(name):
    return pickle.loads((samples.HERE / f"{name}.pickle").read_bytes())


def run_fresh(script, *arguments):
    command = [sys.executable, "-c", script, *arguments]
    subprocess.run(command, cwd=samples.HERE.parents[1], check=True, timeout=120)


@pytest.mark.parametrize("commit", COMMITS)
def test_a_fresh_process_opens_it_with_no_import_but_pickle(commit):
    script = "import pickle, sys; [pickle.load(open(path, 'rb')) for path in sys.argv[1:]]"
    run_fresh(script, *samples.HERE.glob(f"{commit}_*.pickle"))


@pytest.mark.parametrize(
    "commit, name",
    [*(("05d0770", name) for name in checks.OF_VALUES), *(("83fafcc", n) for n in checks.ALL)],
)
def test_a_sample_has_its_value_and_behaviour(commit, name):
    sample = loaded(f"{commit}_samples")[name]
    assert samples.private_names_in(pickle.dumps(sample)) == set()
    checks.ALL[name](sample)


@pytest.mark.parametrize("commit", COMMITS)
def test_a_public_function_or_class_opens_as_that_of_today(commit):
    def essence(value):
        """A method or an op may have gained or lost a wrapper, or have been copied."""
        if inspect.ismethod(value):
            return value.__self__, value.__func__
        value = inspect.unwrap(value) if inspect.isroutine(value) else value
        return value.__code__ if inspect.isfunction(value) else id(value)

    names = loaded(f"{commit}_names")
    tricks = {path for path in names if path.endswith((".r_", ".c_", ".mgrid", ".ogrid"))}
    different = [
        path
        for path, value in names.items()
        if path not in tricks and essence(value) != essence(pkgutil.resolve_name(path))
    ]
    assert len(names) > 300 and different == []


def test_numpys_index_tricks_open():
    names = loaded("83fafcc_names")
    assert names["autotape.numpy.r_"][0:2, 5].tolist() == [0, 1, 5]
    assert names["autotape.numpy.c_"][[1, 2], [3, 4]].tolist() == [[1, 3], [2, 4]]
    assert names["autotape.numpy.mgrid"][:2, :3].shape == (2, 2, 3)
    assert [x.shape for x in names["autotape.numpy.ogrid"][:2, :3]] == [(2, 1), (1, 3)]


def test_a_saved_state_is_restored():
    model = program.Model()
    pair = model, at.Optimizer(program.MOMENTUM, model)
    at.restore(samples.HERE / "83fafcc.state", pair)
    checks.ALL["model and optimizer"](pair)


def test_the_table_has_all_that_the_fixtures_name_and_no_more():
    """So every entry is tested, and an object that moves again needs no new one."""
    named = {
        (module, name.partition(".")[0])
        for path in FIXTURES
        for module, name in samples.names_in(path.read_bytes())
        if module.startswith("autotape.") and module not in samples.PUBLIC_MODULES
    }
    assert {(module, name) for module in NEW_PATHS for name in NEW_PATHS[module]} == named
    for paths in NEW_PATHS.values():
        assert all(pkgutil.resolve_name(path) is not None for path in paths.values())


OLD_MODULES_ARE_EMPTY = """
import importlib.util, sys
import autotape

assert not {"autotape.ops.generator", "autotape.arrays"} & sys.modules.keys()
import autotape.ops.generator as old

assert old.Generator is autotape.random.Generator and not hasattr(old, "np")
assert [name for name in dir(old) if name[0] != "_"] == []
assert importlib.util.find_spec("autotape.ops.threefry") is None
assert importlib.util.find_spec("autotape.arrays.buffer") is None
assert "arrays" not in dir(autotape)
"""


def test_an_old_module_has_only_what_pickles_name():
    run_fresh(OLD_MODULES_ARE_EMPTY)


def test_a_pickle_from_the_first_release_opens():
    saved = loaded("saved_by_0.1")
    w = saved["variable"]
    assert (w.tolist(), w.trainable, w.name) == ([1.0, 2.0], False, "w")
    assert saved["tensor"].tolist() == [[3, 4]]
    assert saved["generator"].random().item() == at.random.default_rng(7).random().item()


def test_a_pickled_tensor_spec_from_the_first_release_opens():
    saved = loaded("spec_saved_by_0.1")
    assert saved == at.TensorSpec((None, 3), at.int8)


def test_a_pickled_report_from_the_first_release_opens():
    report, *names = loaded("report_saved_by_0.1")
    assert "Floor" in report and not report.connected
    assert names == [at.Tape, at.detect_anomalies, at.log_compiles]
