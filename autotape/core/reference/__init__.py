"""The core in plain Python. It defines what `native/` does, and runs where that is not compiled.

There are three structures.

- A **step** is one value: given, computed, or pending as a call and the steps that it reads. A
  *stream* lists pending steps. A log is a stream that runs them; a trace only turns into a graph.
- An **identity** is what a gradient can reach. A tensor holds one step and one identity.
- A **node** is a tape's record of how an identity was computed: a plan, the identities of the
  operands, and the steps that the plan saves.

Nothing is freed by hand. Streams refer to their steps weakly, so a step that no tensor, node or
later step holds is never computed. A tape drops a node when its identity dies. Steps and identities
are separate so that a node can keep an operand's history and not its value, or the reverse.

Read the files in this order:

    hooks.py    what the core borrows from the rooms above it
    calls.py    specs and calls, and calling an op
    steps.py    steps, identities and tensors
    streams.py  logs, the loop that runs them, and traces
    tapes.py    plans and nodes
    reverse.py  the reverse sweep
    arrays.py   the fields of mutable arrays
    vectors.py  the kernels that only the compiled core has

The compiled core keeps all three structures in one C record, with two counts in place of Python's.
It adds shortcuts that change no result: kernels that run no Python, and templates of rules.
"""

from autotape.core.reference.arrays import (
    ArrayFields,
    Mirror,
    ProxyFields,
    StorageFields,
    bind_array_operators,
    holders,
    meets_arrays,
)
from autotape.core.reference.calls import (
    CallFields,
    Operators,
    PlainTape,
    SpecFields,
    Table,
    ThreadFields,
    apply,
    as_function,
    bind_operator,
    find_call,
    make_spec,
    remembering,
    update_variable,
)
from autotape.core.reference.hooks import Hooks as Hooks, hooks
from autotape.core.reference.reverse import sweep
from autotape.core.reference.steps import TensorFields, new_tensor, step_count
from autotape.core.reference.streams import (
    LogSteps,
    Template,
    TraceSteps,
    has_kernel,
    interpreted_ops,
    saving,
)
from autotape.core.reference.tapes import (
    Exits,
    Masking,
    Node,
    Nodes,
    PlanFields,
    Role,
    Skeleton,
    take_review,
)
from autotape.core.reference.vectors import set_threads, vectors

__all__ = [
    "CallFields", "Exits", "LogSteps", "Node", "Nodes", "Operators", "PlainTape", "PlanFields",
    "Role", "Skeleton", "SpecFields", "Table", "Template", "TensorFields", "ThreadFields",
    "TraceSteps", "apply", "as_function", "bind_operator", "find_call", "has_kernel", "hooks",
    "interpreted_ops", "make_spec", "new_tensor", "saving", "step_count", "sweep",
    "update_variable", "remembering", "ArrayFields", "Mirror", "ProxyFields", "StorageFields",
    "bind_array_operators", "Masking", "set_threads", "vectors", "take_review", "holders",
    "meets_arrays",
]  # fmt: skip
