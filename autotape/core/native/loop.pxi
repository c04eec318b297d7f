# The loop that runs a log. A step runs as its native kernel if it has one, and else in Python.

cdef struct Result:
    int state
    int flags
    Value value
    bint prefers_columns  # Whether a matrix is better laid out column by column

cdef Py_ssize_t steps_run = 0


def interpreted_ops():
    return steps_run


cdef object run_log(LogSteps log):
    """Gives the first failure, if any. If it is interrupted, it can go on later."""
    cdef int slot, outer_step = log.running_step
    cdef Step* step
    cdef Py_ssize_t unchecked = 0  # Bytes computed since the last look at signals
    failure = None
    while log.done < log.order.size:
        slot = log.order.items[log.done]
        step = step_at(slot)
        if step.state == PENDING:
            unchecked += 64 + (<SpecFields>spec_in(step)).byte_count
            step.uses += 1  # Another thread may drop the step's tensor while it runs.
            log.running_step = slot
            try:
                run_step(step)
            finally:
                log.running_step = outer_step
                lose_use(slot)
                while log.pinned.size and not outer_step:
                    log.pinned.size -= 1
                    lose_use(log.pinned.items[log.pinned.size])
            if step.state == FAILED and failure is None:
                failure = <object>step.value.object
        # A signal handler or a finalizer may have run the rest of the log.
        if log.done < log.order.size and log.order.items[log.done] == slot:
            log.done += 1
            unlist(slot)
        settle()
        if unchecked > 1 << 16:
            unchecked = 0
            PyErr_CheckSignals()
    return failure


cdef int pin_operands(LogSteps log) except -1:
    """For a finalizer or a signal handler that runs the log from the middle of one of its steps.

    That completes the step, but its first run will go on to read the operands.
    """
    cdef Step* step = step_at(log.running_step)
    cdef int at
    if step.state == PENDING:
        reserve(&log.pinned, arity_of(step))
        for at in range(arity_of(step)):
            step_at(operands_of(step)[at]).uses += 1
            push(&log.pinned, operands_of(step)[at])
    return 0


cdef inline void complete(Step* step, Result* result) noexcept:
    cdef PyObject* spec = spec_in(step)
    if step.flags & HAS_CALL:
        Py_XINCREF(spec)
        discard(step.what)
        step.what = spec
    stop_waiting(step)
    step.flags = step.flags & ~(HAS_CALL | ALIAS | PART) | result.flags
    step.state, step.value = result.state, result.value


cdef inline int run_step(Step* step) except -1:
    global steps_run
    cdef Result result
    cdef Step* operand = NULL
    cdef int at
    cdef bint has_run = False
    result.state, result.flags = EMPTY, 0
    for at in range(arity_of(step)):
        operand = step_at(operands_of(step)[at])
        if operand.state == FAILED:
            return complete_with(step, <object>operand.value.object)
    if step.flags & PART:
        return complete_with(step, (<object>operand.value.object)[step.operands.few[1]])
    if step.flags & ALIAS:
        share(operand, <SpecFields>step.what, &result)
        complete(step, &result)
        return 0
    cdef CallFields call = <CallFields>step.what
    if call.kernel is None and does_nothing(step, call):
        return 0
    if call.kernel is not None and not step.flags & OVERWRITING:
        if call.kernel.kind == PRODUCT and add_outer_product(step):
            return 0
        result.prefers_columns = call.kernel.kind == PRODUCT and is_transposed_next(step)
        try:
            has_run = run_kernel(call, operands_of(step), &result)
        except MemoryError:
            pass  # Python meets the same error, and names the op.
        finally:
            if not has_run:
                drop_result(&result, <SpecFields>call.outputs[0])
    if step.state != PENDING:  # See `pin_operands`.
        if has_run:
            drop_result(&result, <SpecFields>call.outputs[0])
        return 0
    if not has_run:
        return run_in_python(step, call)
    steps_run += 1
    complete(step, &result)
    return 0


cdef bint does_nothing(Step* step, CallFields call) except -1:
    """Completes a step that makes an empty array or writes one, as the ends of many loops do."""
    global steps_run
    cdef Result result
    cdef SpecFields spec = <SpecFields>spec_in(step)
    if call.multiple or not call.is_inert:
        return False
    if spec.is_empty:
        complete_with(step, np.empty(spec.shape, spec.dtype))
    elif len(call.inputs) > 1 and (<SpecFields>call.inputs[1]).is_empty and call.op.form.in_place:
        if step_at(operands_of(step)[0]).what != <PyObject*>spec or step.flags & OVERWRITING:
            return False
        result.flags = 0
        share(step_at(operands_of(step)[0]), spec, &result)
        complete(step, &result)
    else:
        return False
    steps_run += 1
    return True


cdef bint is_transposed_next(Step* step) noexcept:
    """As is the gradient of `w` in `x @ w.T`. Adding up transposed terms would be slow."""
    cdef Step* later = later_native_step(step, 1)
    if later == NULL or (<CallFields>later.what).kernel.kind != TRANSPOSE:
        return False
    return step_at(operands_of(later)[0]) == step


cdef inline Step* later_native_step(Step* step, int distance) noexcept:
    """The step so far after the one that is running, if it has a kernel; or else NULL."""
    cdef PyObject* log = owners[step.value.place.stream]
    if (<Stream>log).done + distance >= (<Stream>log).order.size:
        return NULL
    cdef Step* later = step_at((<Stream>log).order.items[(<Stream>log).done + distance])
    if later.state != PENDING or not later.flags & HAS_CALL or later.flags & OVERWRITING:
        return NULL
    return NULL if (<CallFields>later.what).kernel is None else later


cdef int run_in_python(Step* step, CallFields call) except -1:
    cdef int at, arity = arity_of(step)
    cdef list arguments = []
    if step.flags & OVERWRITING:
        return complete_with(step, lent.lost_value(call))
    cdef Step* first = step_at(operands_of(step)[0]) if arity else NULL
    cdef bint overwrites = arity and can_be_overwritten(first) and call.op.form.in_place
    # An interrupt in the middle of a write loses the value, which is not worth it for a small one.
    overwrites = overwrites and (<SpecFields>first.what).byte_count > 1024
    for at in range(arity):
        arguments.append(host_argument(step_at(operands_of(step)[at])))
    if step.state != PENDING:  # See `pin_operands`.
        return 0
    if overwrites:
        step.flags |= OVERWRITING
    value = lent.run_form(call, arguments, overwrites)
    step.flags &= ~OVERWRITING
    return complete_with(step, value) if step.state == PENDING else 0


cdef object host_argument(Step* step):
    """A NumPy array, or a NumPy scalar, on which arithmetic is ten times as quick."""
    cdef SpecFields spec = <SpecFields>step.what
    if step.state == INLINE and spec.ndim == 0:
        return new_scalar(step.value.bytes, spec.dtype, NULL)
    value = value_object(step)
    if type(value) is not cnp.ndarray or spec.host_scalar:
        value = lent.to_host(value, spec)
    return value[()] if type(value) is cnp.ndarray and (<cnp.ndarray>value).ndim == 0 else value


cdef int complete_with(Step* step, value) except -1:
    """Gives a step a Python object: a `Failure`, an array, a scalar, or a list of results."""
    cdef Result result
    cdef SpecFields spec = <SpecFields>spec_in(step)
    result.state, result.flags = OBJECT, 0
    if type(value) is lent.failure_type:
        result.state = FAILED
    elif not (step.flags & HAS_CALL and (<CallFields>step.what).multiple):
        if isinstance(value, cnp.generic):
            value = np.asarray(value)
        if spec.is_plain and spec.byte_count <= INLINE_BYTES and fits(<PyObject*>value, spec):
            if cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>value):
                result.state = INLINE
                memcpy(result.value.bytes, cnp.PyArray_DATA(<cnp.ndarray>value), spec.byte_count)
        elif is_view_of_much_more(value):
            value = value.copy()
        result.flags = flags_for(value)
    if step.state != PENDING:
        return 0
    if result.state != INLINE:
        Py_INCREF(value)
        result.value.object = <PyObject*>value
    complete(step, &result)
    return 0


cdef bint is_view_of_much_more(value) noexcept:
    if type(value) is not cnp.ndarray:
        return False
    cdef PyObject* base = cnp.PyArray_BASE(<cnp.ndarray>value)
    if base == NULL or type(<object>base) is not cnp.ndarray:
        return False
    return cnp.PyArray_NBYTES(<cnp.ndarray>base) > 2 * cnp.PyArray_NBYTES(<cnp.ndarray>value)


cdef inline char* allocate_result(Result* result, SpecFields spec) except NULL:
    if spec.byte_count <= INLINE_BYTES:
        result.state = INLINE
        return result.value.bytes
    result.value.block = new_block(spec.byte_count)
    result.state = BLOCK
    return result.value.block


cdef inline char* take_over(Step* operand, Result* result) noexcept:
    """Makes the memory of an operand that `can_be_overwritten` the result's."""
    result.state, result.value, operand.state = operand.state, operand.value, EMPTY
    if result.state == BLOCK:
        return result.value.block
    return cnp.PyArray_BYTES(<cnp.ndarray>result.value.object)


cdef inline int give_object(Result* result, value) except -1:
    result.flags = flags_for(value)
    Py_INCREF(value)
    result.state, result.value.object = OBJECT, <PyObject*>value
    return 0


cdef void drop_result(Result* result, SpecFields spec) noexcept:
    if result.state == BLOCK:
        free_block(result.value.block, spec.byte_count)
    elif result.state == OBJECT:
        discard(result.value.object)


cdef int share(Step* operand, SpecFields spec, Result* result) except -1:
    if operand.state == INLINE:
        result.state, result.value = INLINE, operand.value
    elif operand.state == BLOCK and operand.uses == 1:
        take_over(operand, result)
    else:
        give_object(result, value_object(operand))
    return 0


cdef inline double call_saving(CallFields call) except? -1:
    if not call.has_saving:
        call.saving = lent.saving_of(call) if call.kernel is None else kernel_saving(call)
        call.has_saving = True
    return call.saving


def saving(CallFields call not None):
    return call_saving(call)


def has_kernel(CallFields call not None):
    return call.kernel is not None
