from benchmarks.first_steps import parse, step_times, table


def test_ten_steps_are_timed():
    times = step_times("ode", "autotape", 0.02)
    assert len(times) == 10 and min(times) > 0


def test_ratios_are_of_the_same_steps():
    def run(function, name, engine, scale):
        return [0.002] * 10 if engine == "jax.jit" else [0.011] + [0.001] * 9

    lines = list(table(parse("--workloads ode --peer jax.jit".split()), run))
    assert lines[2] == "| ode | autotape | 5.50 | 0.50 | 1.00 | 11.0 |"
