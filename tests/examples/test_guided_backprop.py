import matplotlib.image
import numpy as np

import autotape as at


def test_only_the_child_registry_drops_negative_gradients(load_example):
    example, rng = load_example("guided_backprop"), np.random.default_rng(0)
    x, first, second = (rng.standard_normal(s, np.float32) for s in [(5, 4), (4, 6), (6, 3)])
    layers = [(at.Variable(w), at.Variable(at.zeros(w.shape[1]))) for w in (first, second)]
    hidden = np.maximum(x @ first, 0)
    g = second.T[np.argmax(hidden @ second, axis=1)] * (hidden > 0)
    assert (g < 0).any()
    for registry, passed in [(example.guided, np.maximum(g, 0)), (at.default_registry, g)]:
        got = example.saliency(layers, x, registry)
        np.testing.assert_allclose(got, passed @ first.T, atol=1e-5)


def test_saves_a_picture(load_example, monkeypatch, tmp_path):
    monkeypatch.setattr(load_example("digits"), "EPOCHS", 1)
    load_example("guided_backprop").main(["--output", str(tmp_path / "maps.png")])
    assert matplotlib.image.imread(tmp_path / "maps.png").std() > 0
