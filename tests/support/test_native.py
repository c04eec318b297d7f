import gc
import os
import shutil
import signal
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import numpy as np
import pytest

import autotape as at
import autotape.numpy
from autotape.support import native

NATIVE_ONLY = pytest.mark.skipif(not native.IS_NATIVE, reason="The hot path is not compiled.")
PROGRAM = """
import autotape as at, autotape.runtime.hot_path as module
print(at.stats().native, module.__file__.endswith(".py"), at.grad(lambda x: x * x)(3.0).item())
"""


def output(folder, **environment):
    command, environment = [sys.executable, "-c", PROGRAM], os.environ | environment
    environment.pop("PYTHONPATH", None)
    return subprocess.check_output(command, cwd=folder, env=environment, text=True).split()


def test_the_source_runs_when_it_is_asked_for():
    assert output(Path(at.__file__).parents[1], AUTOTAPE_NATIVE="0") == ["0", "True", "6.0"]


@NATIVE_ONLY
def test_an_edited_source_is_not_hidden_by_its_old_build(tmp_path):
    shutil.copytree(Path(at.__file__).parent, tmp_path / "autotape")
    assert output(tmp_path) == ["1", "False", "6.0"]
    with open(tmp_path / "autotape/ir/spec.py", "a") as source:
        source.write("# An edit\n")
    assert output(tmp_path) == ["0", "True", "6.0"]


@pytest.mark.parametrize("convert", [at.asarray, autotape.numpy.array])
def test_a_list_that_holds_itself_is_an_error_and_no_crash(convert):
    with at.Tape(), pytest.raises(at.errors.InvalidArgumentError, match="holds itself"):
        rows = [at.Variable(1.0) * 1.0]
        rows.append(rows)
        convert(rows)


def test_every_file_of_types_belongs_to_a_compiled_module():
    package = Path(at.__file__).parent
    typed = {
        ".".join(p.relative_to(package.parent).with_suffix("").parts)
        for p in package.rglob("*.pxd")
    }
    assert typed - set(native.MODULES) == {"autotape.support.cpython"}


def test_a_long_tape_leaves_the_collectors_thresholds_alone():
    before, x = gc.get_threshold(), at.Variable(1.0)
    with at.Tape() as tape:
        y = at.function(lambda x: sum([x] * 500))(sum([x] * 500))
        assert gc.get_threshold() == before
    assert (tape.gradient(y, x).item(), gc.get_threshold()) == (250_000, before)


@NATIVE_ONLY
def test_a_long_tape_is_hidden_from_the_collector():
    x = at.Variable(1.0)
    with at.execution_mode("deferred"), at.Tape() as tape:
        y = x + x + x
        before = len(gc.get_objects())
        for _ in range(20_000):
            y = y + x
        assert len(gc.get_objects()) < before + 1000
    assert tape.gradient(y, x).item() == 20_003


def test_a_cycle_through_a_users_rule_is_still_collected():
    class Model:
        def run(self):
            x = at.Variable(1.0)
            with at.Tape(persistent=True) as self.tape:
                y = at.custom_gradient(lambda x: (x, lambda g: g * self.scale))(x * 1.0)
                for _ in range(5):
                    y = y * y
            self.y = y
            at.sync()

    model = Model()
    model.run()
    alive = weakref.ref(model)
    del model
    gc.collect()
    assert alive() is None


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="It needs a POSIX timer.")
def test_signals_at_arbitrary_moments_leave_the_gradients_right():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("Only the main thread handles signals.")
    x, interrupted = at.Variable(np.ones(4, np.float32)), 0

    def step():
        with at.Tape() as tape:
            y = x * 1.0
            for i in range(300):
                y = y.at[i % 4].add(x[0]) * 1.0
        return tape.gradient(y, x).tolist()

    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        for delay in np.random.default_rng(0).uniform(1e-5, 6e-3, 100):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                step()
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                interrupted += 1
            assert step() == [301, 1, 1, 1]
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert interrupted
