import jax.numpy as jnp
import numpy as np

import autotape as at
from tests.ops.record import Record, Sample, complex_uniform, uniform


def nested(xp):
    def function(parts, rows, *, power):
        chosen = parts["x"][rows]
        return {"y": xp.sin(chosen) * xp.conj(parts["w"]) ** power, "rows": rows + 1}

    return function


RECORDS = [
    Record(
        "lift",
        "Lift",
        nested(np),
        [
            Sample({"x": uniform(2, 3), "w": uniform(3)}, np.array([1, 1]), power=2),
            Sample({"x": complex_uniform(2, 3), "w": complex_uniform()}, np.array([0]), power=3),
            Sample({"x": uniform(2, 3), "w": uniform()}, np.zeros(0, int), power=1),
        ],
        function=at.lift(nested(jnp)),
    )
]
