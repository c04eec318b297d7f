import pytest

import autotape as at

WRAPPERS = [at.function, at.checkpoint, lambda f: at.function(at.checkpoint(f))]


@pytest.mark.parametrize("wrap", WRAPPERS)
@pytest.mark.parametrize("change", ["assigned", "replaced"])
def test_a_change_between_the_call_and_the_gradient_is_refused(wrap, change):
    w, scale = at.Variable(1.0), at.Variable(2.0, trainable=False)
    registry, f = at.GradientRegistry(at.default_registry), wrap(lambda x: at.sin(x))

    @registry.register("Sin")
    def scaled(op):
        value = scale.read()
        return lambda g: g * value

    def gradient(between=lambda: None):
        with at.Tape(registry=registry) as tape:
            y = f(w)
        between()
        return tape.gradient(y, w)

    changes = {
        "assigned": lambda: scale.assign(5.0),
        "replaced": lambda: registry.register("Sin", lambda op: lambda g: 5 * g, override=True),
    }
    assert gradient(lambda: registry.register("Cos", scaled)) == 2
    with pytest.raises(at.errors.FailedPreconditionError, match=change):
        gradient(changes[change])
    assert gradient() == 5
