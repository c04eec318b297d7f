# Calling an op: find the call, add its step to the log, and write the tapes' nodes into that step.
# Whatever needs more, such as a trace or a user's rule, goes to Python at the point where it does.

cdef set recording_threads = set()  # The states that have recorders


cdef class ThreadFields:
    cdef public LogSteps log
    cdef public object trace, observer
    cdef public bint defers  # Whether its mode logs ops
    cdef public dict earlier_values
    cdef public tuple open_axes, paused
    cdef readonly tuple recorders
    cdef readonly object epoch
    cdef readonly bint has_only_tapes
    cdef Flags flags  # As they were last read

    def __cinit__(self):
        self.recorders = self.open_axes = self.paused = ()

    def __dealloc__(self):
        global last_thread
        if last_state == <PyObject*>self:
            last_thread = 0

    cpdef set_recorders(self, tuple recorders):
        cdef bint has_only_tapes = True
        for recorder in recorders:
            has_only_tapes = has_only_tapes and is_native_tape(recorder)
        epoch = object()
        self.recorders, self.epoch, self.has_only_tapes = recorders, epoch, has_only_tapes
        if recorders:
            recording_threads.add(self)
        else:
            recording_threads.discard(self)

    cpdef list recorders_elsewhere(self):
        cdef list found = []
        for thread in list(recording_threads) if others_record(self) else ():
            if thread is not self:
                found += (<ThreadFields>thread).recorders
        return found


cdef inline bint others_record(ThreadFields state) noexcept:
    return len(recording_threads) > (PyTuple_GET_SIZE(state.recorders) != 0)


cdef inline bint is_native_tape(recorder) noexcept:
    return isinstance(recorder, Nodes) and (<Nodes>recorder).plans is not None


cdef uint64_t last_thread = 0
cdef PyObject* last_state = NULL


cdef inline ThreadFields thread_state():
    """Looking into a `threading.local` takes a quarter as long as logging an op."""
    global last_thread, last_state
    cdef uint64_t thread = PyThreadState_GetID(PyThreadState_Get()) + 1
    if thread == last_thread:
        return <ThreadFields>last_state
    cdef ThreadFields state = lent.local.state
    last_thread, last_state = thread, <PyObject*>state
    return state


cdef inline Flags quick_flags(ThreadFields state):
    """JAX's settings, but those that most ops ignore may have changed from their defaults."""
    cdef Flags flags = state.flags
    if flags is not None and flags.is_usual:
        if (
            (<tuple>lent.flags)[0].value is flags.x64
            and (<tuple>lent.flags)[1].value is flags.device
        ):
            return flags
    return read_flags(state)


cdef inline bint other_flags_hold(Flags flags) except -1:
    cdef tuple jax_flags = <tuple>lent.flags
    precision, dtypes, ranks = jax_flags[2].value, jax_flags[3].value, jax_flags[4].value
    return (
        precision is flags.precision
        and (dtypes is flags.dtype_promotion or dtypes == flags.dtype_promotion)
        and (ranks is flags.rank_promotion or ranks == flags.rank_promotion)
    )


cdef Flags exact_flags(ThreadFields state):
    cdef Flags flags = quick_flags(state)
    return flags if other_flags_hold(flags) else read_flags(state)


cdef Flags read_flags(ThreadFields state):
    state.flags = flags_of(lent.current_settings())
    return state.flags


cdef enum:
    RECENT_NUMBERS = 256

# Tensors of Python floats, by a hash of their addresses, so that a literal in a loop is one step
cdef list recent_numbers = [None] * RECENT_NUMBERS


cdef inline TensorFields float_tensor(number, Flags flags):
    cdef size_t place = (mixed(0, <uintptr_t><PyObject*>number) >> 40) % RECENT_NUMBERS
    cdef TensorFields tensor = <TensorFields>recent_numbers[place]
    if tensor is not None and tensor._spec is flags.float_spec:
        if step_at(tensor.slot).value.object == <PyObject*>number:
            if not has_nodes(step_at(tensor.slot)):
                return tensor
    tensor = tensor_with(flags.float_spec, number, True)
    recent_numbers[place] = tensor
    return tensor


def as_function(op):
    def function(*operands, **attrs):
        return apply_op(op, operands, attrs if attrs else None)

    return function


def apply(op, operands, attrs=None):
    return apply_op(op, tuple(operands), attrs if attrs else None)


cdef object apply_op(op, tuple operands, dict attrs):
    cdef ThreadFields state = thread_state()
    cdef Flags flags = quick_flags(state) if state.trace is None else exact_flags(state)
    cdef int arity = len(operands), at
    cdef int few[4]
    cdef int* slots = few
    cdef Slots many
    cdef bint has_wide = False
    cdef list converted = None  # Keeps alive the tensors that were made of operands
    if arity > 4:
        many = Slots(arity)
        slots = many.items
    for at in range(arity):
        x = operands[at]
        if type(x) is not lent.tensor_type:
            if type(x) is float:
                x = float_tensor(x, flags)
            elif type(x) is lent.variable_type:
                x = <TensorFields?>read_variable(x, state)
            elif type(x) is int and -flags.int_bound <= x < flags.int_bound:
                x = tensor_with(flags.int_spec, x, True)
            elif isinstance(x, lent.mutable_type):
                result = apply_to_arrays(op, operands, attrs, state)
                return lent.on_mutables(op, operands, attrs or {}) if result is DECLINED else result
            else:
                op.check_arguments(arity, attrs or {})
                if not flags.x64 and may_keep_64_bits(operands):
                    return lent.on_wide(op, operands, attrs or {})
                x = <TensorFields?>lent.to_tensor(x)
            if converted is None:
                converted = []
            converted.append(x)
        step_of(<TensorFields>x)
        slots[at] = (<TensorFields>x).slot
        if (<TensorFields>x)._spec.needs_x64 and not (<TensorFields>x)._spec.weak:
            has_wide = True
    if has_wide and not flags.x64:
        return lent.on_wide(op, operands, attrs or {})
    cdef CallFields call = call_on(op, slots, arity, attrs, flags)
    if call.reads_every_flag and not other_flags_hold(flags):
        call = call_on(op, slots, arity, attrs, read_flags(state))
    return apply_call(state, call, slots, arity)


cdef bint may_keep_64_bits(tuple operands) except -1:
    """Whether there is a 64-bit tensor, or NumPy's data and no tensor that it would give way to."""
    cdef bint has_tensor = False, has_wide = False, has_data = False
    cdef SpecFields spec
    for x in operands:
        if isinstance(x, lent.mutable_type):
            return False
        if isinstance(x, lent.operand_type):
            spec = x._spec
            has_tensor = has_tensor or spec.dtype.type_num != cnp.NPY_BOOL
            has_wide = has_wide or spec.needs_x64 and not spec.weak
        elif isinstance(x, (cnp.ndarray, cnp.generic)):
            has_data = True
        elif type(x) is not float and type(x) is not int and hasattr(type(x), "__array_ufunc__"):
            has_data = True  # A Series, or the like
    return has_wide if has_tensor else has_data


cdef inline object apply_call(ThreadFields state, CallFields call, int* slots, int arity):
    if call.multiple or not can_log(state, call, slots, arity):
        return lent.apply_call(call, handles_of(slots, arity))
    cdef int slot
    state.log.add_call(call, slots, arity, &slot)
    result = take_handle(slot)
    if recording_threads:
        record(state, call, slots, arity, slot)
    return result


cdef inline CallFields call_on(op, int* slots, int arity, dict attrs, Flags flags):
    cdef int at
    if 0 < arity <= 2:
        return recent_call(
            op,
            spec_in(step_at(slots[0])),
            spec_in(step_at(slots[1])) if arity == 2 else NULL,
            attrs,
            flags,
        )
    specs = tuple([<object>spec_in(step_at(slots[at])) for at in range(arity)])
    return call_for(op, specs, attrs, flags)


cdef inline bint can_log(ThreadFields state, CallFields call, int* operands, int arity) noexcept:
    cdef LogSteps log = state.log
    return (
        state.defers
        and state.trace is None
        and state.observer is None
        and call.is_loggable
        and call.settings is log.settings
        and not log.is_running
        and log.order.size < log.limit
        and log.held_bytes <= log.max_held_bytes
        and not review_is_due
        and log.admits(operands, arity)
    )


cdef inline int record(
    ThreadFields state, CallFields call, int* operands, int arity, int slot
) except -1:
    """Tells the recorders of a call with one output, which has just been logged."""
    cdef int at
    cdef PyObject* tape
    for at in range(arity):
        if has_nodes(step_at(operands[at])):
            break
    else:
        return 0
    if others_record(state):
        note_elsewhere(state, call, operands, arity, slot)
    if state.has_only_tapes and PyTuple_GET_SIZE(state.recorders) == 1:
        tape = PyTuple_GET_ITEM(state.recorders, 0)
        if (<Nodes>tape).attach_as_before(slot, call, operands, arity):
            return 0
    return tell_recorders(state, call, operands, arity, slot)


cdef int note_elsewhere(
    ThreadFields state, CallFields call, int* operands, int arity, int slot
) except -1:
    """`dispatch.note_elsewhere`, without Python for the tapes."""
    cdef PlanFields plan
    for recorder in state.recorders_elsewhere():
        if not is_native_tape(recorder):
            lent.note_elsewhere(call, handles_of(operands, arity), [handle_of(slot)])
            break
        plan = (<Nodes>recorder).plan_of(call, operands, arity)
        if plan is not None and plan.role != CUT and plan.role != NO_GRADIENT:
            (<Nodes>recorder).attach(slot, lent.foreign, NULL, 0, False, 0)
    return 0


cdef int tell_recorders(
    ThreadFields state, CallFields call, int* operands, int arity, int slot
) except -1:
    cdef tuple recorders = state.recorders
    cdef PlanFields plan
    cdef int number
    for number in range(len(recorders)):
        recorder = recorders[number]
        if state.has_only_tapes or is_native_tape(recorder):
            plan = (<Nodes>recorder).plan_of(call, operands, arity)
            if plan is None:
                continue
            # A tape that explains its gradients has Python note the line of each cut.
            if plan.role == BUILT_IN or plan.role == CUT and (<Nodes>recorder).exits is None:
                (<Nodes>recorder).attach(slot, plan, operands, arity, True, 0)
                continue
            if plan.role == NO_GRADIENT:
                note_exit_of(<Nodes>recorder, call.op.name, operands, arity, "")
                continue
        told = recorders[number:], call, handles_of(operands, arity), [handle_of(slot)]
        as_wide_as(call.settings, lent.notify, told)
        break
    return 0


cdef inline int emit(
    ThreadFields state, CallFields call, int* operands, int arity, int* results
) except -1:
    """Applies a call to slots, and writes a held slot for each output. The caller frees them."""
    cdef int at
    if not (call.multiple and recording_threads) and can_log(state, call, operands, arity):
        state.log.add_call(call, operands, arity, results)
        if recording_threads:
            record(state, call, operands, arity, results[0])
        return 0
    outputs = as_wide_as(call.settings, lent.apply_call, (call, handles_of(operands, arity)))
    for at, output in enumerate(outputs if call.multiple else (outputs,)):
        results[at] = (<TensorFields?>output).slot
        hold(results[at])
    return 0
