# A stream lists pending steps in the order of their calls. A log will run them; a trace never does.


cdef class Stream:
    cdef int number
    cdef Vector order  # Slots, from `done` on
    cdef Py_ssize_t done
    cdef Py_ssize_t waiting  # How many of them are still pending
    cdef bint is_a_trace
    cdef readonly bint is_running
    cdef readonly Py_ssize_t calls  # How many it has ever been given
    cdef Py_ssize_t generation  # Changes whenever `order` starts anew
    cdef object __weakref__

    def __cinit__(self):
        self.number = enrol(self)

    def __dealloc__(self):
        withdraw(self.number)
        free_vector(&self.order)

    @cython.final
    cdef inline int add_step(self, PyObject* what, int* operands, int arity, int flags) except 0:
        """A pending step, which is held once."""
        reserve(&self.order, 1)
        cdef int at, slot = new_step(operands, arity)
        cdef Step* step = step_at(slot)
        Py_XINCREF(what)
        step.what, step.state, step.flags = what, PENDING, flags | IN_STREAM
        step.value.place.stream, step.uses, step.refs = self.number, 1 + self.is_a_trace, 1
        for at in range(arity):
            step_at(operands[at]).uses += 1
        if self.order.size == 0 and not self.is_a_trace:
            Py_INCREF(self)  # Its tensors may outlive its thread.
        push(&self.order, slot)
        self.waiting += 1
        return slot

    @cython.final
    cdef inline int add_call(
        self, CallFields call, int* operands, int arity, int* results
    ) except -1:
        """Writes a held slot for each output. They are parts of one step, if there are several."""
        cdef int slot = self.add_step(<PyObject*>call, operands, arity, HAS_CALL)
        cdef int position
        self.calls += 1
        if not call.multiple:
            results[0] = slot
            return 0
        try:
            for position in range(len(call.outputs)):
                results[position] = self.add_step(<PyObject*>call.outputs[position], &slot, 1, PART)
                step_at(results[position]).operands.few[1] = position
        finally:
            let_go(slot)
        return 0


cdef void unlist_steps(PyObject* stream) noexcept:
    """Empties a log in which nothing is pending."""
    cdef Py_ssize_t at
    cdef Vector* order = &(<Stream>stream).order
    if order.size and not (<Stream>stream).is_a_trace:
        for at in range((<Stream>stream).done, order.size):
            unlist(order.items[at])
        order.size = (<Stream>stream).done = 0
        (<Stream>stream).generation += 1
        discard(stream)


cdef inline void unlist(int slot) noexcept:
    cdef Step* step = step_at(slot)
    step.flags &= ~IN_STREAM
    if step.uses == 0 and step.refs == 0:
        push(&dying, slot)


cdef list take_handles(int* slots, int count):
    return [take_handle(slots[at]) for at in range(count)]


@cython.final
cdef class Slots:
    """Room for some slots, for callers that are not in a hurry."""

    cdef int* items

    def __cinit__(self, Py_ssize_t count):
        self.items = <int*>allocate_zeros(count * sizeof(int))

    def __dealloc__(self):
        PyMem_RawFree(self.items)


cdef Slots slots_of(tensors):
    cdef Slots slots = Slots(len(tensors))
    cdef Py_ssize_t at
    for at in range(len(tensors)):
        step_of(tensors[at])
        slots.items[at] = (<TensorFields>tensors[at]).slot
    return slots


cdef class LogSteps(Stream):
    cdef public object settings
    cdef public Py_ssize_t limit  # From this length on, each call asks Python whether to cut.
    cdef public Py_ssize_t held_bytes, max_held_bytes
    cdef public bint interprets  # Whether a log that would gain nothing from XLA may just run
    cdef public bint holds_derivative, ends_before_a_tape, exports_tensors_only
    cdef public object history
    cdef public dict replaced
    cdef readonly object lock
    cdef public Py_ssize_t first_limit
    cdef bint reads_device
    cdef double weighed_saving  # Of the steps before `weighed`, in `weighed_generation`
    cdef Py_ssize_t weighed, weighed_generation
    cdef int running_step
    cdef Vector pinned  # Slots that are held until `running_step` has ended

    def __cinit__(self):
        self.lock, self.replaced = threading.RLock(), {}

    def __dealloc__(self):
        free_vector(&self.pinned)

    @property
    def length(self):
        return self.order.size - self.done

    def pending_calls(self):
        cdef Py_ssize_t at
        cdef Step* step
        cdef list calls = []
        for at in range(self.done, self.order.size):
            step = step_at(self.order.items[at])
            if step.state == PENDING and step.flags & HAS_CALL:
                calls.append(<object>step.what)
        return calls

    @cython.final
    cdef inline bint admits(self, int* operands, int arity) noexcept:
        """Whether each operand has a value that can be computed with, or gets it in this log."""
        cdef int at
        cdef Step* step
        for at in range(arity):
            step = step_at(operands[at])
            if step.state == PENDING:
                if step.value.place.stream != self.number:
                    return False
            elif step.state == FAILED or step.state == EMPTY or step.flags & TRACER:
                return False
            elif not step.flags & COUNTED or step.flags & ON_DEVICE:
                self.reads_device |= step.flags & ON_DEVICE != 0
                if not step.flags & COUNTED:
                    self.held_bytes += (<SpecFields>step.what).byte_count
                step.flags |= COUNTED
        return True

    def append(self, CallFields call not None, inputs):
        cdef Slots operands = slots_of(inputs), results = Slots(len(call.outputs))
        if self.is_running or not self.admits(operands.items, len(inputs)):
            return None
        self.add_call(call, operands.items, len(inputs), results.items)
        return take_handles(results.items, len(call.outputs))

    cpdef flush(self):
        cdef bint was_running
        failure = None
        with self.lock:
            was_running, self.is_running = self.is_running, True
            try:
                if self.running_step:
                    pin_operands(self)
                if self.waiting:
                    failure = run_log(self) if self.is_small() else self.run_by_policy()
            finally:
                self.is_running = was_running
                if not self.waiting:
                    unlist_steps(<PyObject*>self)
                    settle()
            self.limit, self.held_bytes = self.first_limit, 0
            self.holds_derivative = self.ends_before_a_tape = self.reads_device = False
            if failure is not None:
                self.after_failure(failure)
            elif self.replaced:
                self.replaced = {}
        return failure

    cpdef bint gains_little(self) except -1:
        """Scalar code may ask at every op, so each step is weighed once, even if it dies later."""
        cdef Step* step
        if self.weighed_generation != self.generation:
            self.weighed_generation, self.weighed, self.weighed_saving = self.generation, 0, 0
        self.weighed = max(self.weighed, self.done)
        while self.weighed < self.order.size:
            step = step_at(self.order.items[self.weighed])
            self.weighed += 1
            if step.state == PENDING and step.flags & HAS_CALL:
                self.weighed_saving += call_saving(<CallFields>step.what) - lent.saving_per_step
        return self.weighed_saving <= lent.saving_per_log

    @cython.final
    cdef inline bint is_small(self) except -1:
        if self.reads_device or self.history is not None:
            return False
        return self.interprets and self.gains_little()

    @cython.final
    cdef int run_if_small(self) except -1:
        """For scalar code, which computes at once where it can."""
        cdef bint holds_derivative = self.holds_derivative
        if self.waiting and not self.is_running and self.is_small():
            self.flush()
            self.holds_derivative = holds_derivative  # The pass may not be over.
        return 0

    def run(self):
        return run_log(self)

    def export(self, spare_tensors=()):
        return export_log(self, spare_tensors)

    def deliver(self, ticket, values):
        cdef Step* step
        cdef Result result
        cdef int slot
        generation, targets = ticket
        failure = None
        flags = [flags_for(value) for value in values]
        if generation != self.generation:  # A signal handler has run the log meanwhile.
            return None
        for slot, position in targets:
            step = step_at(slot)
            if step.state == PENDING:
                value = values[position]
                Py_INCREF(value)
                result.value.object, result.flags = <PyObject*>value, flags[position]
                result.state = FAILED if type(value) is lent.failure_type else OBJECT
                if result.state == FAILED and failure is None:
                    failure = value
                complete(step, &result)
        settle()
        return failure


cdef tuple export_log(LogSteps log, spare_tensors):
    """See `reference.LogSteps.export`. No step changes while the graph is being written."""
    cdef Py_ssize_t at
    cdef int slot, position
    cdef Step* step
    cdef list held = [], steps = [], inputs = [], parts
    cdef dict places = {}, by_value = {}, reads = {}
    cdef bint collects = PyGC_Disable()  # A finalizer could run the log.
    try:
        for at in range(log.done, log.order.size):
            step = step_at(log.order.items[at])
            if step.state == PENDING:
                step.uses += 1
                held.append(log.order.items[at])
        for slot in held:
            step = step_at(slot)
            if is_left_over(step):
                run_step(step)
                continue
            parts = [<object>step.what]
            for position in range(arity_of(step)):
                operand = operands_of(step)[position]
                reads[operand] = reads.get(operand, 0) + 1
                if operand not in places or holds_an_int(step_at(operand)):
                    places[operand] = input_place(step_at(operand), inputs, by_value)
                parts.append(places[operand])
            if step.flags & HAS_CALL:
                places[slot] = len(steps)
                steps.append(tuple(parts))
                hide_from_gc(steps[len(steps) - 1])
                steps += (<CallFields>step.what).padding
            else:
                places[slot] = parts[1] + (step.operands.few[1] if step.flags & PART else 0)
        live = [
            slot
            for slot in held
            if step_at(slot).state == PENDING and step_at(slot).uses > 1 + reads.get(slot, 0)
        ]
        if log.exports_tensors_only:
            live = [slot for slot in live if step_at(slot).tensor != NULL]
        outputs = sorted({places[slot] for slot in live})
        positions = {place: number for number, place in enumerate(outputs)}
        ticket = log.generation, [(slot, positions[places[slot]]) for slot in live]
        spare = spare_inputs(spare_tensors, reads, places, inputs) if spare_tensors else set()
    finally:
        if collects:
            PyGC_Enable()
        for slot in held:
            lose_use(slot)
        settle()
    return tuple(steps), tuple(outputs), inputs, spare, ticket


cdef bint is_left_over(Step* step) noexcept:
    """An interrupted run leaves steps that have nothing to compute, and no place in a graph."""
    cdef int at
    if not step.flags & HAS_CALL:
        return step_at(step.operands.few[0]).state != PENDING
    for at in range(arity_of(step)):
        if step_at(operands_of(step)[at]).state == FAILED:
            return True
    return step.flags & OVERWRITING


cdef inline bint holds_an_int(Step* step) noexcept:
    return step.state == OBJECT and type(<object>step.value.object) is int


cdef object input_place(Step* step, list inputs, dict by_value):
    """One object is one input, but equal ints are one object, or one step, by accident."""
    prefer_device_copy(step)
    value = exported_value(step)
    fresh = ~len(inputs)
    place = fresh if type(value) is int else by_value.setdefault(<uintptr_t><PyObject*>value, fresh)
    if place == fresh:
        inputs.append(value)
    return place


cdef set spare_inputs(spare_tensors, dict reads, dict places, list inputs):
    """The ids of those tensors' values that nothing sees but them and this log's steps."""
    cdef set spare = {(<TensorFields?>tensor).slot for tensor in spare_tensors}
    cdef dict unseen = {}
    cdef int slot
    for slot in reads.keys() | spare:
        if step_at(slot).state == OBJECT:
            if step_at(slot).uses == reads.get(slot, 0) + (slot in spare):
                key = <uintptr_t>step_at(slot).value.object
                unseen[key] = unseen.get(key, 0) + 1
    return {
        <uintptr_t>step_at(slot).value.object
        for slot in spare
        if step_at(slot).state == OBJECT
        if reference_count(step_at(slot).value.object)
        == 1 + unseen.get(<uintptr_t>step_at(slot).value.object, -1)
    }


cdef class TraceSteps(Stream):
    cdef Vector inputs, results  # The slot for each of the graph's

    def __cinit__(self):
        self.is_a_trace = True

    def __dealloc__(self):
        # A tape that saved a step may outlive the trace, and then holds a step with no value.
        cdef Py_ssize_t at
        cdef int position
        cdef Step* step
        for at in range(self.order.size):
            step = step_at(self.order.items[at])
            for position in range(arity_of(step)):
                lose_use(operands_of(step)[position])
            step.state = EMPTY
            step.flags &= ~IN_STREAM
            lose_use(self.order.items[at])
        free_vector(&self.inputs)
        free_vector(&self.results)
        settle()

    @property
    def length(self):
        return self.results.size

    @property
    def input_count(self):
        return self.inputs.size

    def placeholder(self, SpecFields spec not None):
        reserve(&self.inputs, 1)
        cdef int slot = self.add_step(<PyObject*>spec, NULL, 0, ALIAS)
        step_at(slot).value.place.position = ~self.inputs.size
        push(&self.inputs, slot)
        return take_handle(slot)

    cpdef alias(self, TensorFields tensor):
        cdef int position = self.slot_of(tensor)
        cdef int slot = self.add_step(<PyObject*>tensor._spec, NULL, 0, ALIAS)
        step_at(slot).value.place.position = position
        return take_handle(slot)

    cpdef slot_of(self, TensorFields tensor):
        cdef Step* step = step_of(tensor)
        return step.value.place.position if tensor.trace is self else self.capture(tensor)

    def append(self, CallFields call not None, inputs):
        cdef int count = len(call.outputs), at, position
        cdef Slots operands = slots_of(inputs), results = Slots(count)
        for at in range(len(inputs)):
            if (<TensorFields>inputs[at]).trace is not self:
                position = self.capture(inputs[at])
                if not -self.inputs.size <= position < self.results.size:
                    raise IndexError(position)
                operands.items[at] = (
                    self.inputs.items[~position] if position < 0 else self.results.items[position]
                )
        reserve(&self.results, count)
        self.add_call(call, operands.items, len(inputs), results.items)
        for at in range(count):
            step_at(results.items[at]).value.place.position = self.results.size
            push(&self.results, results.items[at])
        return take_handles(results.items, count)

    def steps(self, stop=None):
        cdef list steps = [], parts
        cdef Step* step
        cdef int at
        cdef Py_ssize_t end = self.results.size if stop is None else min(stop, self.results.size)
        while len(steps) < end:
            step = step_at(self.results.items[len(steps)])
            if step.flags & PART:
                step = step_at(step.operands.few[0])
            parts = [<object>step.what]
            for at in range(arity_of(step)):
                parts.append(step_at(operands_of(step)[at]).value.place.position)
            steps.append(tuple(parts))
            if (<CallFields>step.what).is_inert:
                hide_from_gc(steps[len(steps) - 1])
            steps += (<CallFields>step.what).padding
        return tuple(steps)
