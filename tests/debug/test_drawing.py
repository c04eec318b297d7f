import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest

import autotape as at
from tests.lines import line

AWKWARD = '<b>"a"\\N &lt; {x|y}\n'


def test_summary_lists_sources_ops_cuts_and_bytes(execution):
    w, x = at.Variable(np.ones((4, 2), np.float32), name="w"), at.ones((3, 4))
    with at.Tape() as tape:
        tape.watch(x)
        hidden = at.exp(x @ w)
        y = at.sin(hidden) + at.stop_gradient(hidden)  # cut
    title, _, *rows = tape.summary().splitlines()
    assert title == "Tape of 5 ops on 2 sources; holds 104 B"
    assert [re.split(r"\s{2,}", row)[1:] for row in rows] == [
        ["watched", "float32[3, 4]", "0 B"],
        ["Variable w", "float32[4, 2]", "0 B"],
        ["MatMul", "0 1", "float32[3, 2]", "80 B"],
        ["Exp", "2", "float32[3, 2]", "24 B"],
        ["Sin", "3", "float32[3, 2]", "0 B"],  # It shares the value that Exp holds.
        ["StopGradient", "3", "float32[3, 2]", "0 B", "cut at " + line("cut").rpartition("/")[2]],
        ["Add", "4 5", "float32[3, 2]", "0 B"],
    ]
    tape.gradient(y, w)
    assert tape.summary().startswith("Tape of 5 ops on 2 sources; its saved values were freed")


def test_long_tape_is_folded_with_its_cuts_in_view():
    weights = [at.Variable(1.0) for _ in range(300)]
    with at.Tape() as tape:
        y = at.asarray(1.0)
        for number, w in enumerate(weights):
            y = at.floor(y * w) if number == 150 else at.sin(y * w)
    dot = tape.to_dot()
    assert len(re.findall(r"^  n\d+ \[", dot, re.MULTILINE)) == 34
    assert "Floor" in dot and "290 more sources" in dot and "291 ops" in dot and "288 ops" in dot
    assert " ops\\n" not in tape.to_dot(max_ops=600)
    with pytest.raises(at.errors.InvalidArgumentError, match="max_ops"):
        tape.to_dot(max_ops=0)


def test_empty_tape_and_ops_with_several_outputs():
    assert at.Tape().summary().startswith("Tape of 0 ops on 0 sources")
    w = at.Variable(1.0)
    with at.Tape() as tape:
        a, b = at.function(lambda x: (x * 2.0, x * 3.0))(w.read())
        y = at.custom_gradient(lambda x: (x, lambda g: g))(a + b)
    assert "float32[], float32[]" in tape.summary() and "a closure" in tape.summary()
    assert tape.gradient(y, w).item() == 5


@pytest.fixture
def awkward_tape():
    with at.Tape() as tape:
        y = at.sin(at.Variable(1.0, name=AWKWARD))
    yield tape
    del y


def test_names_are_escaped(awkward_tape, monkeypatch):
    assert r'label="Variable <b>\"a\"\\N &amp;lt; {x|y}\\n\nfloat32[]"' in awkward_tape.to_dot()
    monkeypatch.setenv("PATH", "")
    page = awkward_tape._repr_html_()
    assert page.startswith("<pre>") and "&lt;b&gt;" in page and "<b>" not in page


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_draws_names_as_they_are(awkward_tape):
    picture = ElementTree.fromstring(awkward_tape._repr_html_())
    assert "Variable " + AWKWARD.replace("\n", "\\n") in list(picture.itertext())
