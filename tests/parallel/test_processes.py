"""Two processes of two devices each, on 127.0.0.1. `peer.py` is what they run."""

import contextlib
import json
import pathlib
import re
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import autotape as at
from autotape.errors import Code, FailedPreconditionError, InvalidArgumentError
from tests.parallel import training

ROOT = pathlib.Path(__file__).parents[2]
TIMEOUT_SECONDS = 180


class Peer:
    def __init__(self, log, *arguments):
        self._log = log
        command = [sys.executable, "-m", "tests.parallel.peer", *map(str, arguments)]
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=errors
            )

    def output(self):
        return self._log.read_text(errors="replace")

    def facts(self):
        lines = re.findall(r"^FACTS (.*)\n", self.output(), re.MULTILINE)
        return {key: value for line in lines for key, value in json.loads(line).items()}

    def wait_for(self, key):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while key not in self.facts() and self.process.poll() is None:
            assert time.monotonic() < deadline, self.output()
            time.sleep(0.05)
        assert key in self.facts(), self.output()
        return self.facts()


@contextlib.contextmanager
def peers(folder, scenario, culprit=1):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    with contextlib.ExitStack() as stack:
        started = []
        for me in range(2):
            started.append(Peer(folder / f"{me}.log", scenario, port, me, culprit))
            stack.callback(started[-1].process.wait)
            stack.callback(started[-1].process.kill)
        yield started


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    """Each fact, as its values in the two processes."""
    with peers(tmp_path_factory.mktemp("healthy"), "healthy") as both:
        for peer in both:
            assert peer.process.wait(TIMEOUT_SECONDS) == 0, peer.output()
        first, second = (peer.facts() for peer in both)
    return {key: [first.get(key), second[key]] for key in second}


@pytest.mark.parametrize("how", ["trained", "traced"])
def test_100_steps_match_one_device(healthy, how):
    assert healthy[how][0] == healthy[how][1]
    for got, expected in zip(healthy[how][0], training.expected(), strict=True):
        np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4)


def test_each_process_holds_its_own_components(healthy):
    assert healthy["ids"] == [[0, 1], [2, 3]]
    assert healthy["packed_whole"] == [[5, 6], [7, 8]]
    assert '"process:0/cpu:1": 1' in healthy["printed"][0]
    assert healthy["own"] == [None, 1]
    assert healthy["refused_3"] == healthy["refused_4"] == [True, True]


def test_collectives_span_the_processes(healthy):
    assert healthy["all_max"] == [3, 3]
    assert healthy["all_gather"] == [[0, 1, 2, 3]] * 2
    assert healthy["sum_scatter"] == [[[0], [10]], [[20], [30]]]
    assert healthy["permute"] == [[0, 4], [0, 1]]
    assert healthy["empty"] == [[], []]
    draws = [child.normal().item() for child in at.random.default_rng(0).spawn(4)]
    np.testing.assert_allclose(healthy["draws"], [draws] * 2, 1e-6)


def test_a_plain_source_gets_the_sum_over_processes(healthy):
    cubes = 1 + 8 + 27 + 64
    assert healthy["by_w"] == healthy["tangent"] == [3 * cubes] * 2
    assert healthy["second"] == [6 * cubes] * 2
    assert healthy["by_x"] == [[3, 12], [27, 48]]
    assert healthy["by_packed"] == [6, 6]


def test_one_process_may_print_what_the_other_never_reads(healthy):
    assert healthy["totals"] == [[1, 11, 21, 31]] * 2


def test_the_coordinator_listens_on_the_given_address_alone(healthy):
    addresses = healthy["listening"][0]
    if addresses is None:
        pytest.skip("needs /proc")
    assert addresses and all(address.endswith("0100007F") for address in addresses)


@pytest.mark.parametrize(
    ("fault", "error", "status"),
    [
        ("reports", "DataLossError: DATA_LOSS: process 1 reported: bad checksum", 0),
        ("raises", "UnknownError: .*process 1 raised KeyError: 'no such shard'", 1),
        ("exits", "UnavailableError: .*process 1 exited", 0),
        ("other_collective", "FailedPreconditionError: .*0 called AllSum.*1 called AllMax", 0),
        ("other_shape", r"FailedPreconditionError: .*shape \(2,\).*shape \(1,\)", 0),
        ("kernel_fails", "DataLossError: .*process 1 raised .*bad record .*component 2", 0),
        ("killed", "UnavailableError: Another process died", None),
    ],
)
def test_a_faulty_peer_is_an_error(tmp_path, fault, error, status):
    with peers(tmp_path, fault) as (survivor, culprit):
        facts = survivor.wait_for("local")
        if status is not None:
            assert [peer.process.wait(30) for peer in (survivor, culprit)] == [0, status]
    assert facts["before"] == [4, 8]
    assert facts["seconds"] < 30
    assert len(facts["outcomes"]) == 2
    assert all(re.match(error, outcome) for outcome in facts["outcomes"]), facts["outcomes"]
    assert facts["local"] == [[2, 3]] * 2


def test_a_killed_coordinator_ends_the_other_process(tmp_path):
    """JAX may abort the survivor before its collective can raise."""
    with peers(tmp_path, "killed", culprit=0) as (coordinator, survivor):
        coordinator.process.wait(TIMEOUT_SECONDS)
        assert survivor.process.wait(30) != 0
    assert coordinator.facts()["before"] == [4, 8]
    assert "unavailable" in survivor.output().lower()
    assert all(x.startswith("UnavailableError") for x in survivor.facts().get("outcomes", []))


@pytest.mark.parametrize(
    "arguments",
    [
        ("127.0.0.1", 2, 0),
        (":1234", 2, 0),
        ("127.0.0.1:70000", 2, 0),
        ("127.0.0.1:1234", 2, 2),
        ("127.0.0.1:1234", 0, 0),
    ],
)
def test_initialize_refuses(arguments):
    with pytest.raises(InvalidArgumentError):
        at.distributed.initialize(*arguments)


def test_report_error_refuses():
    with pytest.raises(InvalidArgumentError, match="other than OK"):
        at.distributed.report_error(Code.OK, "fine")
    with pytest.raises(FailedPreconditionError, match="initialize"):
        at.distributed.report_error(Code.ABORTED, "alone")
