"""Writes docs/ops.md from the op records: `python -m tests.ops.table`."""

import inspect
import pathlib
import textwrap

import jax
import numpy as np

import autotape as at
from tests.ops.record import all_records

PAGE = pathlib.Path(__file__).parents[2] / "docs" / "ops.md"
NAMESPACES = {"": at, "linalg": at.linalg, "fft": at.fft, "special": at.special, "nn": at.nn}
# They have records, for the ops that they declare.
TRANSFORMS = {"jacobian", "lift", "vmap", "vmap_of_scan"}
DTYPES = {"f": "float64", "c": "complex", "i": "integer", "u": "integer", "b": "bool"}
ORDER = ["float64", "float32", "bfloat16", "complex", "integer", "bool"]
INTRODUCTION = """\
# Ops

autotape has {total} public functions that compute tensors, of which {differentiable} are
differentiable. Aliases and the methods of `random.Generator` are not counted.
[Conventions](conventions.md) covers kinks, complex values and precision, and `help(at.sin)` gives
a function's arguments. `python -m tests.ops.table` writes this page from the op records.

- **Registry names** are the ops declared for a function and for its derivative. A function with
  none is built from the ops of others.
- **Tested dtypes** are those of the arrays in its record. Others may work: most float functions
  also take float16, integers and booleans.
- **Differentiable** functions are checked against finite differences, to second order in reverse
  mode and to first order in forward mode.
"""


def public_functions():
    """The paths of each public function: its own, and those of its aliases."""
    paths = {}
    for prefix, module in NAMESPACES.items():
        for name, member in inspect.getmembers(module, callable):
            if not name.startswith("_") and not inspect.isclass(member):
                paths.setdefault(member, []).append(f"{prefix}.{name}".lstrip("."))
    return list(paths.values())


def input_dtypes(record):
    leaves = jax.tree.leaves([sample.args for sample in record.samples])
    return {DTYPES[x.dtype.kind] for x in leaves if isinstance(x, np.ndarray)}


def is_differentiable(records):
    return any(r.differentiable and "float64" in input_dtypes(r) for r in records)


def row(name, aliases, records):
    dtypes = set().union(*map(input_dtypes, records))
    for record in records:
        dtypes.update(record.narrow_dtypes if is_differentiable([record]) else ())
    cells = [
        ", ".join(f"`{path}`" for path in [name, *aliases]),
        ", ".join(dict.fromkeys(op for record in records for op in record.ops.split())),
        ", ".join(sorted(dtypes, key=ORDER.index)),
        "yes" if is_differentiable(records) else "no",
    ]
    return f"| {' | '.join(cells)} |\n"


def section(title, rows):
    head = "| Function and aliases | Registry names | Tested dtypes | Differentiable |\n"
    return f"\n## {title}\n\n{head}|---|---|---|---|\n{''.join(sorted(rows))}"


def page():
    records = all_records()
    names = {record.name for record in records} - TRANSFORMS
    rows, differentiable = {prefix: [] for prefix in NAMESPACES}, 0
    for paths in public_functions():
        name = next((path for path in paths if path in names), None)
        if name is not None:
            # A label such as "sum(where)" names a further record of the function `sum`.
            own = [r for r in records if r.name.replace("(", " ").split()[0] in paths]
            aliases = [path for path in paths if path != name]
            rows[name.rpartition(".")[0]].append(row(name, aliases, own))
            differentiable += is_differentiable(own)
    text = INTRODUCTION.format(total=sum(map(len, rows.values())), differentiable=differentiable)
    text += "".join(section(f"`at.{key}`" if key else "`at`", rows[key]) for key in rows)
    for title, start in [("Indexing", ("x[", "x.at")), ("`at.random.Generator`", "random.")]:
        own = [record for record in records if record.name.startswith(start)]
        text += section(title, [row(r.name.removeprefix("random."), [], [r]) for r in own])
    methods = (name for name in dir(at.random.Generator) if not name.startswith("_"))
    others = ", ".join(f"`{name}`" for name in methods if f"random.{name}" not in names)
    return f"{text}\n{textwrap.fill(f'Its other methods are {others}.', 100)}\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
