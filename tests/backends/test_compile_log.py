import jax
import numpy as np

import autotape as at
from tests.lines import line


def new_op(name):
    """An op that nothing has compiled yet."""
    return at.define_op(name, lambda x, *, power=2: x**power)


def test_program_is_logged_with_what_changed(caplog):
    first, second = new_op("First"), new_op("Second")

    def step(size, power):
        for _ in range(3):
            second(first(np.ones(size, np.float32)), power=power).numpy()  # read

    with at.execution_mode("compiled"):
        step(3, 2)
        assert not caplog.messages
        with at.log_compiles():
            step(3, 2)
            step(4, 2)
            step(4, 3)
    start = f"Compiling a program of 2 ops (First, Second) at {line('read')}: "
    assert [text for text in caplog.messages if "a program" in text] == [
        start + "input 0 of First changed from float32[3] to float32[4].",
        start + "the attribute power of Second changed from 2 to 3.",
    ]


def test_kernel_is_logged(caplog):
    lone = new_op("Lone")
    with at.execution_mode("eager"), at.log_compiles():
        for size in (2, 2, 5):
            lone(np.ones(size, np.float32))  # call
    assert [text.partition(f" at {line('call')}: ")[2] for text in caplog.messages] == [
        "it is the first use of this op.",
        "input 0 of Lone changed from float32[2] to float32[5].",
    ]


def test_tracing_is_logged_with_the_argument(caplog):
    f = at.function(lambda x, n: x * n)
    with at.log_compiles():
        for size, n in [(2, 1), (2, 1), (3, 1), (3, 2)]:
            f(np.ones(size), n)  # call
    start = f"Tracing <lambda> at {line('call')}: "
    assert [text for text in caplog.messages if text.startswith("Tracing")] == [
        start + "it is the first call.",
        start + "the argument 'x' changed from float64[2] to float64[3].",
        start + "the argument 'n' changed its static value or its layout.",
    ]


def test_op_names_reach_the_compiled_program():
    named = new_op("Distinctive")
    lowered = jax.jit(lambda x: named(x).jax()).lower(np.ones(2, np.float32))
    assert "/Distinctive/" in lowered.compile().as_text()
