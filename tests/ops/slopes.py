import autotape as at


def slopes(function, x, direction=None):
    """`function(x)`, the gradient of its sum, and the Hessian times `direction` (or times ones)."""
    with at.Tape() as outer:
        outer.watch(x)
        with at.Tape() as inner:
            inner.watch(x)
            y = function(x)
        first = inner.gradient(y, x, None, "zero")
    return y, first, outer.gradient(first, x, direction, "zero")
