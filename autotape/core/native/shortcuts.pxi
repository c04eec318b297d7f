# The everyday training step, without its Python: entering a tape, reading and updating Variables,
# and a plain gradient. In Python these took three times as long as the ops of a small network.
#
# Each function does what the Python method that it names would do, or declines. The reference core
# has none of them, so the differential test compares them with those methods.

cdef extern from "Python.h":
    ctypedef struct PyFrameObject
    PyFrameObject* PyEval_GetFrame()
    object PyFrame_GetCode "(PyObject*)PyFrame_GetCode"(PyFrameObject*)
    int PyFrame_GetLasti(PyFrameObject*)

cdef object last_users_code = None


cdef object user_site(str called):
    """`location.user_site`, which is slow to tell a user's file from a library's."""
    global last_users_code
    cdef PyFrameObject* frame = PyEval_GetFrame()
    if frame != NULL and PyFrame_GetCode(frame) is last_users_code:
        return last_users_code, PyFrame_GetLasti(frame), called
    site = lent.user_site(called)
    last_users_code = site[0]
    return site


cdef inline object read_variable(variable, ThreadFields state):
    """`Variable._read_as_operand`."""
    if state.recorders:
        last = variable._last_read
        if last is not None and (<tuple?>last)[0] is state.epoch:
            if (<tuple>last)[1] is variable.trainable:
                return (<tuple>last)[2]
    if state.trace is None and state.has_only_tapes and not state.earlier_values:
        if (value := variable._tensor) is not None and not others_record(state):
            if lent.jax_trace() == lent.no_jax_trace:
                return first_read(variable, value, state) if state.recorders else value
    return variable._read_as_operand()


cdef object first_read(variable, TensorFields value, ThreadFields state):
    cdef TensorFields read = alias_of(value)
    cdef Nodes tape
    identity, trainable = variable._identity, variable.trainable
    for tape in state.recorders:
        known = tape.variables.get(identity)
        if known is None and tape.watches_variables and trainable and value._spec.inexact:
            known = tape.variables[identity] = (variable, [])
        if known is not None:
            index = step_at(tape.attach(read.slot, lent.leaf, NULL, 0, True, 0)).index
            (<list?>known[1]).append(index)
    variable._last_read = (state.epoch, trainable, read)
    return read


def update_variable(variable, op, delta):
    """`Variable._update`, outside any tape or trace, by a tensor that needs no conversion."""
    cdef ThreadFields state = thread_state()
    cdef TensorFields old = variable._tensor, new
    if old is None or type(delta) is not lent.tensor_type or not old._spec.is_plain:
        return False
    if state.recorders or state.trace is not None or state.earlier_values:
        return False
    if (<TensorFields>delta)._spec is not old._spec or step_of(delta).flags & TRACER:
        return False
    if old._spec.needs_x64 and not quick_flags(state).x64:
        return False
    if recording_threads or not lent.jax_trace() == lent.no_jax_trace:
        return False
    new = apply_op(op, (old, delta), None)
    cdef Step* step = step_at(new.slot)
    if step.state == PENDING:
        log = <LogSteps>owners[step.value.place.stream]
        log.replaced.setdefault(variable._identity, (variable, old))
    variable._last_read, variable._tensor, variable._assigned_at = None, new, lent.tick()
    return True


cdef class PlainTape:
    """A base of `BareTape`. No interrupt can land inside its `__enter__` or `__exit__`."""

    def __enter__(self):
        cdef ThreadFields state = thread_state()
        cdef Nodes recording = self._recording
        activation = self._activation
        if activation._state is not None:
            return super(PlainTape, self).__enter__()  # It raises.
        if state.log.ends_before_a_tape and not state.recorders:
            state.log.flush()
        recording.jax_trace = lent.jax_trace()
        if recording.exits is not None and recording.exits.entry is None:
            recording.exits.entry = user_site(""), (state.general_calls, state.log.calls)
        activation._state, activation._trace = state, state.trace
        if not activation.is_stopped:
            state.set_recorders(state.recorders + (recording,))
        return self

    def __exit__(self, *exception):
        activation = self._activation
        if activation._state is not None:
            stop_telling(activation._state, self._recording)
            activation._state = None

    def _plain_gradients(self, target, list sources not None):
        """`BareTape._gradient`, for built-in rules that nothing watches."""
        cdef ThreadFields state = thread_state()
        cdef Nodes recording = self._recording
        cdef bint consume = not self._persistent
        activation = self._activation
        if self._nan_safe or activation._trace is not None or others_record(state):
            return None
        if state.recorders and not (consume and state.recorders == (recording,)):
            return None
        if not is_plain_question(state, recording, target, sources):
            return None
        cdef Flags flags = exact_flags(state)
        if target._spec.needs_x64 and not flags.x64:
            return None
        cdef Skeleton skeleton = recording.skeleton(None if consume else [target])
        if not has_plain_plans(skeleton, flags):
            return None
        with self._lock:
            if activation.is_stopped:
                return None
            activation.is_stopped = consume
        if consume and activation._state is not None:
            stop_telling(activation._state, recording)
        self._passes.add(skeleton)
        try:
            if consume and recording.exits is not None:
                skeleton.remember_tensors(recording)
                recording.last_skeleton = skeleton
            reads = [indices_of(recording, source) for source in sources]
            needs_check = skeleton.may_need_guards([at for each in reads for at in each], ())
            gradients = plain_sweep(self, skeleton, target, reads, consume > needs_check, flags)
            if needs_check and not are_free_of_nan(state.log, gradients):
                gradients = self._repaired(skeleton, target, sources, gradients)
            return gradients, not any([gradient is None for gradient in gradients])
        finally:
            self._passes.discard(skeleton)
            if consume:
                recording.drop_all()


cdef int stop_telling(ThreadFields state, recorder) except -1:
    state.set_recorders(tuple([other for other in state.recorders if other is not recorder]))
    return 0


cdef bint is_plain_question(ThreadFields state, Nodes recording, target, list sources) except -1:
    if not state.defers or state.trace is not None or state.observer is not None or state.open_axes:
        return False
    if type(target) is not lent.tensor_type or not sources or len(recording.observers) > 1:
        return False
    step_of(target)
    if not (<TensorFields>target)._spec.is_plain or (<TensorFields>target).trace is not None:
        return False
    for source in sources:
        if type(source) is not lent.tensor_type and type(source) is not lent.variable_type:
            return False
        spec = <SpecFields?>source._spec
        if spec is None or not spec.is_plain or spec.element.itemsize <= 2:
            return False
    return not recording.batch_levels


cdef bint has_plain_plans(Skeleton skeleton, Flags flags) except -1:
    cdef PlanFields plan
    for each in skeleton.plans:
        plan = <PlanFields>each
        if plan.role == OTHER:
            return False
        if plan.call is not None:
            if plan.call.settings is not flags.settings:
                return False
            if plan.call.kernel is None and plan.call.op.traits.needs_precise_gradient:
                return False
    return True


cdef object indices_of(Nodes recording, source):
    """`Recording.indices_of`."""
    cdef int node
    if type(source) is lent.tensor_type:
        node = node_in((<TensorFields>source).slot, recording.number)
        return [step_at(node).index] if node else ()
    known = recording.variables.get(source._identity)
    return () if known is None else known[1]


cdef bint are_free_of_nan(LogSteps log, list gradients) except -1:
    """`nan_check.has_nan`, negated. It also gives False if it cannot tell at once."""
    cdef Step* step
    cdef SpecFields spec
    cdef View view
    cdef bint is_free = True
    if log.waiting:
        if log.is_running or not log.is_small():
            return False
        log.flush()
        log.ends_before_a_tape = True
    for gradient in gradients:
        if gradient is None:
            continue
        step, spec = step_of(gradient), (<TensorFields>gradient)._spec
        if step.state != INLINE and step.state != BLOCK:
            if step.state != OBJECT or not fits(step.value.object, spec):
                return False
        if spec.is_complex:
            return False
        open_view(&view, (<TensorFields>gradient).slot)
        try:
            make_contiguous(&view)
            if view.itemsize == sizeof(float):
                is_free = not has_nan(<float*>view.data, view.size)
            else:
                is_free = not has_nan(<double*>view.data, view.size)
        finally:
            close_view(&view)
        if not is_free:
            break
    return is_free


cdef bint has_nan(cython.floating* values, npy_intp count) noexcept:
    cdef npy_intp at
    cdef int found = 0
    for at in range(count):
        found |= values[at] != values[at]
    return found


cdef list plain_sweep(
    tape, Skeleton skeleton, TensorFields target, list reads, bint consume, Flags flags
):
    cdef Nodes recording = tape._recording
    cdef Sweep work = new_sweep(recording, skeleton, flags)
    cdef int node
    cdef list gradients = []
    cdef dict found = {}
    work.owner, work.context = tape, flags.plain_context
    if work.context is None:
        work.context = flags.plain_context = work.python_rules().context
    work.is_plain = True
    try:
        for indices in reads:
            work.mark_sources(indices)
        work.mark_needed()
        if node := node_in(target.slot, recording.number):
            index = step_at(node).index
            attrs = {"shape": target._spec.shape, "dtype": target._spec.dtype}
            work.seed(index, apply_op(lent.ones, (), attrs))
        work.state.log.holds_derivative = True
        work.run(found, consume)
    finally:
        work.drop_totals()
    for indices in reads:
        total = None
        for index in indices:
            if (term := found.get(index)) is not None:
                total = term if total is None else apply_op(lent.add, (total, term), None)
        gradients.append(None if total is None else alias_of(total))
    if work.state.log.order.size:
        work.state.log.holds_derivative = work.state.log.ends_before_a_tape = True
    return gradients
