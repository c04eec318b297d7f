import re

import pytest

pytest.importorskip("flax.nnx", exc_type=ImportError)


def test_reaches_94_percent_on_held_out_images(load_example, monkeypatch, capsys):
    example = load_example("flax_digits")
    monkeypatch.setattr(example, "EPOCHS", 5)
    example.main()
    assert float(re.findall(r"accuracy ([\d.]+)%", capsys.readouterr().out)[-1]) >= 94
