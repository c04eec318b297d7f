# A template is a graph in the form that is quickest to copy into a stream.


@cython.final
@cython.no_gc_clear
cdef class Template:
    cdef list calls
    cdef Vector operands  # Of each call in turn, as registers: the inputs, and then the results
    cdef Vector outputs
    cdef list specs  # Of the registers; None for an input that is not used
    cdef Template lender  # Owns the two vectors, if this one does not
    cdef int input_count, register_count, widest

    def __init__(self, steps, outputs, int input_count):
        cdef int at, slot
        self.calls, self.specs = [], [None] * input_count
        self.input_count, self.register_count = input_count, input_count + len(steps)
        for position, step in enumerate(steps):
            if step is not None:
                self.calls.append(<CallFields?>step[0])
                self.specs += step[0].outputs
                self.widest = max(self.widest, len(step) - 1)
                if len(step) - 1 != len(step[0].inputs):
                    raise ValueError(f"Step {position} has the wrong number of operands.")
                for at in range(1, len(step)):
                    slot = step[at]
                    push(&self.operands, self.register_of(slot, position))
                    if slot < 0:
                        self.specs[~slot] = step[0].inputs[at - 1]
        for slot in outputs:
            push(&self.outputs, self.register_of(slot, len(steps)))

    def __dealloc__(self):
        if self.lender is None:
            free_vector(&self.operands)
            free_vector(&self.outputs)

    cdef Template with_no_calls(self):
        cdef Template copy = Template.__new__(Template)
        copy.calls = []
        copy.input_count, copy.register_count = self.input_count, self.register_count
        copy.operands, copy.outputs, copy.widest = self.operands, self.outputs, self.widest
        copy.lender = self
        hide_from_gc(copy)
        hide_from_gc(copy.calls)
        return copy

    cdef int register_of(self, int slot, int end) except -1:
        if not -self.input_count <= slot < end:
            raise IndexError(slot)
        return ~slot if slot < 0 else self.input_count + slot

    cdef int splice(self, ThreadFields state, Stream stream, int* registers) except -1:
        """Adds the steps to `stream`, or with None calls them as this thread calls any op.

        `registers` has the inputs' slots, then room for the results and for `widest` operands.
        """
        cdef int* wanted = self.operands.items
        cdef int* results = registers + self.input_count
        cdef int* operands = registers + self.register_count
        cdef int at, arity
        for call in self.calls:
            arity = len((<CallFields>call).inputs)
            for at in range(arity):
                operands[at] = registers[wanted[at]]
            if stream is None:
                emit(state, <CallFields>call, operands, arity, results)
            else:
                stream.add_call(<CallFields>call, operands, arity, results)
            wanted += arity
            results += len((<CallFields>call).outputs)
        return 0

    def run(self, inputs, bint consume=False):
        cdef LogSteps log = LogSteps()
        cdef Slots registers = Slots(self.register_count + self.widest)
        cdef Slots results = Slots(self.outputs.size)
        cdef int at, register
        log.is_running = True
        try:
            try:
                for at in range(self.input_count):
                    if self.specs[at] is not None:
                        value = inputs[at]
                        if isinstance(value, cnp.generic):
                            value = np.asarray(value)
                        registers.items[at] = step_with(self.specs[at], value)
                value = None
                if consume:
                    inputs.clear()
                self.splice(None, log, registers.items)
                for at in range(self.outputs.size):
                    if self.outputs.items[at] >= self.input_count:
                        results.items[at] = registers.items[self.outputs.items[at]]
                        hold(results.items[at])
            finally:
                let_all_go(registers.items, self.register_count)
            run_log(log)
            return [
                exported_value(step_at(results.items[at]))
                if results.items[at]
                else inputs[self.outputs.items[at]]
                for at in range(self.outputs.size)
            ]
        finally:
            log.is_running = False
            let_all_go(results.items, self.outputs.size)
            if not log.waiting:
                unlist_steps(<PyObject*>log)
                settle()


cdef inline void let_all_go(int* slots, Py_ssize_t count) noexcept:
    cdef Py_ssize_t at
    for at in range(count):
        if slots[at]:
            let_go(slots[at])
            slots[at] = 0
    settle()
