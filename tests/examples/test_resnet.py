import re

import pytest
import safetensors.numpy

import autotape as at


def test_learns_and_resumes_to_the_same_bits(load_example, tmp_path, monkeypatch, capsys):
    resnet = load_example("resnet")
    monkeypatch.setattr(resnet, "WIDTH", 8)
    whole, resumed = tmp_path / "whole", tmp_path / "resumed"
    save = at.save

    def save_with_a_copy(path, state):
        save(path, state)
        if state["epoch"] == 2:
            save(resumed, state)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(at, "save", save_with_a_copy)
        resnet.train(whole, epochs=4)
    uninterrupted = capsys.readouterr().out.splitlines()
    assert float(re.search(r"accuracy ([\d.]+)%", uninterrupted[-1])[1]) > 85

    resnet.train(resumed, epochs=4)
    assert capsys.readouterr().out.splitlines()[1:] == uninterrupted[2:]
    expected, actual = map(safetensors.numpy.load_file, (whole, resumed))
    assert [name for name in expected if expected[name].tobytes() != actual[name].tobytes()] == []
