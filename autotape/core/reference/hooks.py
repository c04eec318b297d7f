"""What the core borrows. It imports no other room, so each one fills in its part when imported."""

from collections.abc import Callable
from typing import Any


class Hooks:
    # The subclasses of the core's classes that it makes instances of
    spec_type: Any
    tensor_type: Any
    # Types that it recognises
    mutable_type: Any  # An array that can be written to
    tracer_type: Any  # A value that a JAX transformation is tracing
    failure_type: Any  # Takes the place of a value that could not be computed

    specs: Any  # The `Table` of all specs
    local: Any  # Its `state` is this thread's `ThreadFields`.
    element_type: Callable[..., Any]  # (dtype, weak): the one object for the pair
    current_settings: Callable[[], Any]  # JAX's flags, with a `Table` of the `calls` under them
    freeze: Callable[..., Any]  # (op, attribute): a hashable key for the attribute
    new_call: Callable[..., Any]  # (op, specs, attrs, settings): a call, if they are valid

    to_tensor: Callable[..., Any]  # (operand): it as a tensor. A Variable is read.
    on_mutables: Callable[..., Any]  # (op, operands, attrs): `apply`, if an operand is mutable
    on_wide: Callable[..., Any]  # Likewise, if one may have 64 bits while x64 is off
    apply_call: Callable[..., Any]  # (call, tensors): logs, traces or runs it, and records it

    # (call, arguments, may_overwrite): the result, a sequence of several, or a failure. With
    # `may_overwrite`, nothing else can see the first argument's memory.
    run_form: Callable[..., Any]
    to_host: Callable[..., Any]  # (value, spec): a number or a JAX array as a NumPy array
    device_copies: dict[int, Any]  # By a NumPy array's id: a weak reference, and its copy or None
    lost_value: Callable[..., Any]  # (call): the failure of a write that was interrupted halfway
    saving_of: Callable[..., float]  # (call): the microseconds that compiling it would save
    saving_per_log: float  # What calling a compiled program costs, in microseconds
    saving_per_step: float  # What exporting one step for it costs

    export: Any  # The way by which a value leaves a tape when it is read
    user_site: Callable[..., Any]  # (name of the method called, or ""): the user's line

    # Only the compiled core's shortcuts need the rest.
    call_type: Any  # For a known call on new sizes
    operand_type: Any  # Has the general form of each operator, and of `numpy` and `item`
    variable_type: Any  # Its last read can be used again.
    flags: tuple[Any, ...]  # Quicker to read than `current_settings`
    plan_for: Callable[..., Any]  # (registry, call, which inputs are tracked): the plan
    notify: Callable[..., Any]  # (recorders, call, inputs, outputs): records a logged call
    add: Any  # The op that adds two terms of a gradient
    ones: Any  # The op that makes a seed
    leaf: Any  # The plan of a Variable's read
    foreign: Any  # The plan of a value that another thread computed
    note_elsewhere: Callable[..., Any]  # (call, inputs, outputs): tells other threads' recorders
    no_jax_trace: Any  # What `jax_trace` gives outside JAX's transformations
    tick: Callable[[], int]  # Tells when a Variable was assigned
    runs_before_tracing: int  # How often a rule is run before it becomes a template
    jax_trace: Callable[[], Any]  # The JAX transformation that is running
    loss_per_product: float  # What compiling loses on each multiplication of a matrix product
    saving_per_byte: float  # What compiling saves on a kernel's pass over memory,
    cached_bytes: int  # beyond this many bytes
    in_64_bits: Callable[..., Any]  # (function, *arguments): calls it with x64 on

    # And only its shortcuts for `autotape.numpy` need these.
    array_type: Any
    scalar_type: Any
    proxy_type: Any
    buffer_type: Any
    box_type: Any
    array_ops: dict[str, Any]  # The ops that read, write and make arrays
    of_numpy: Callable[..., Any]  # (values): a new array, which takes them over
    adopted: Callable[..., Any]  # (result, operands): likewise, but views of operands stay views
    ufunc_for: Callable[..., Any]  # (NumPy's ufunc): its `Mirror`
    trace_function: Callable[..., Any]  # See `numpy/_arrays/templates.py`.
    error_state: Any  # See `numpy/_arrays/error_state.py` for these two,
    is_strict: Callable[[], bool]
    in_numpys_order: Callable[..., Any]  # and `numpy/_arrays/memory_order.py` for these four.
    gathered_in_numpys_order: Callable[..., Any]
    giving_c_matrices: frozenset[Any]
    keeping_c_order: frozenset[Any]


hooks = Hooks()
