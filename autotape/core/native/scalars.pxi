# Arithmetic on float64 scalars is done at once, since logging a step takes longer than running it.
# Here a rule's template becomes a short program on machine words, which makes no steps at all.

cdef union Word8:
    double real
    int64_t whole
    char bytes[8]

cdef enum Opcode:
    # The first few are done in C, which rounds them as NumPy does.
    PLUS, MINUS, TIMES, OVER, NEGATED, LITERAL, IN_LOOP, READ_ELEMENT, ADD_TO_ELEMENT, SET_ELEMENT

cdef dict OPCODES = {
    np.add: PLUS, np.subtract: MINUS, np.multiply: TIMES, np.divide: OVER, np.negative: NEGATED
}
cdef object FLOAT64 = np.dtype(np.float64)

cdef enum:
    MAX_WORDS = 160

cdef struct WordInstruction:
    int opcode, arity, result
    int operands[MAX_RANK + 1]  # For an element, the value to write and then the offsets
    Loop loop
    Span* spans
    Word8 literal


cdef inline bint is_double(PyObject* spec) noexcept:
    """Whether it is of a float64 scalar on the host."""
    return (
        (<SpecFields>spec).element.type_number == cnp.NPY_DOUBLE
        and (<SpecFields>spec).ndim == 0
        and (<SpecFields>spec).is_plain
    )


cdef inline bint computes_at_once(ThreadFields state) noexcept:
    """Whether no trace, tool, batch, mode or other thread needs scalar ops to go through the log."""
    return (
        state.defers
        and state.trace is None
        and state.observer is None
        and state.has_only_tapes
        and not state.open_axes
        and not others_record(state)
        and state.log.interprets
        and state.log.settings is not None
    )


cdef inline bint peek_word(Step* step, Word8* word) noexcept:
    """The value of a scalar's step, if it is in the step or is an index."""
    if step.state == INLINE:
        memcpy(word, step.value.bytes, 8)
        return True
    if holds_an_int(step) and (<SpecFields>step.what).element.itemsize == 8:
        word.whole = <Py_ssize_t><object>step.value.object
        return True
    return False


cdef inline bint read_word(ThreadFields state, int slot, Word8* word) except -1:
    """The value of any scalar's step. False if it cannot be had cheaply."""
    return peek_word(step_at(slot), word) or read_word_slowly(state, slot, word)


cdef bint read_word_slowly(ThreadFields state, int slot, Word8* word) except -1:
    cdef Step* step = step_at(slot)
    cdef View view
    if step.state == PENDING and step.value.place.stream == state.log.number:
        state.log.run_if_small()
    if step.state != INLINE and step.state != OBJECT or step.flags & ON_DEVICE:
        return False
    open_view(&view, slot)
    memcpy(word, view.data, view.itemsize)
    close_view(&view)
    return True


cdef inline int step_of_double(SpecFields spec, double value, int* operands, int arity) except 0:
    """A step that has already run, and is held once."""
    cdef int slot = new_step(operands, arity)
    cdef Step* step = step_at(slot)
    Py_INCREF(spec)
    step.what, step.state, step.uses, step.refs = <PyObject*>spec, INLINE, 1, 1
    memcpy(step.value.bytes, &value, 8)
    return slot


cdef inline char* elements_of(ThreadFields state, int slot, bint to_write) except? NULL:
    """An array's memory, in C order. NULL if it is not at hand, or if others would see a write."""
    cdef Step* step = step_at(slot)
    if step.state == PENDING or to_write and step.uses > 1:  # Its other users may be pending.
        state.log.run_if_small()
    if step.state == BLOCK or step.state == INLINE:
        if to_write and step.uses > 1:
            return NULL
        return step.value.block if step.state == BLOCK else &step.value.bytes[0]
    if step.state != OBJECT or not fits(step.value.object, <SpecFields>step.what):
        return NULL
    if not cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>step.value.object):
        return NULL
    if to_write and not can_be_overwritten(step):
        return NULL
    return cnp.PyArray_BYTES(<cnp.ndarray>step.value.object)


cdef inline void run_loop_once(Loop loop, char** data) noexcept:
    cdef npy_intp size = 1
    cdef npy_intp steps[4]
    steps[0] = steps[1] = steps[2] = steps[3] = 8
    loop.function(data, &size, steps, loop.data)


@cython.final
@cython.no_gc
cdef class ScalarProgram:
    """A template whose values are scalars, but for one float64 array whose elements it uses."""

    cdef WordInstruction* instructions
    cdef int length, word_count
    cdef Vector results  # The word for each output of the template, or -1 for the array
    cdef Vector saved_inputs  # The inputs that it reads which are saved scalars
    cdef int array_input  # Or -1
    cdef SpecFields array_spec
    cdef bint uses_elements, writes

    def __dealloc__(self):
        PyMem_RawFree(self.instructions)
        free_vector(&self.results)
        free_vector(&self.saved_inputs)

    cdef inline void run(self, Word8* words, char* array) noexcept:
        """`words` begin with the template's inputs."""
        cdef WordInstruction* instruction
        cdef char* data[4]
        cdef int number, at
        cdef double x
        for number in range(self.length):
            instruction = self.instructions + number
            x = words[instruction.operands[0]].real
            if instruction.opcode == TIMES:
                words[instruction.result].real = x * words[instruction.operands[1]].real
            elif instruction.opcode == PLUS:
                words[instruction.result].real = x + words[instruction.operands[1]].real
            elif instruction.opcode == MINUS:
                words[instruction.result].real = x - words[instruction.operands[1]].real
            elif instruction.opcode == OVER:
                words[instruction.result].real = x / words[instruction.operands[1]].real
            elif instruction.opcode == NEGATED:
                words[instruction.result].real = -x
            elif instruction.opcode == LITERAL:
                words[instruction.result] = instruction.literal
            elif instruction.opcode == IN_LOOP:
                for at in range(instruction.arity):
                    data[at] = words[instruction.operands[at]].bytes
                data[instruction.arity] = words[instruction.result].bytes
                run_loop_once(instruction.loop, data)
            elif instruction.opcode == READ_ELEMENT:
                words[instruction.result].real = self.element(instruction, words, array)[0]
            elif instruction.opcode == ADD_TO_ELEMENT:
                self.element(instruction, words, array)[0] += x
            else:
                self.element(instruction, words, array)[0] = x

    cdef inline double* element(
        self, WordInstruction* instruction, Word8* words, char* array
    ) noexcept:
        cdef int axis, offset = 1
        cdef npy_intp index
        for axis in range(self.array_spec.ndim):
            index = instruction.spans[axis].corner
            if index == MOVING:
                index = words[instruction.operands[offset]].whole
                offset += 1
            index = max(0, min(index, self.array_spec.dims[axis] - 1))  # As the kernel does
            array += index * self.array_spec.strides[axis]
        return <double*>array

    cdef WordInstruction* add_instruction(self, int opcode) noexcept:
        cdef WordInstruction* instruction = self.instructions + self.length
        instruction.opcode, instruction.result = opcode, self.word_count
        self.length += 1
        self.word_count += 1
        return instruction

    cdef int add_formula(self, Kernel kernel, list words) except -2:
        """Gives the result's word, or -1. `words` begins as those of the operands."""
        cdef Instruction* source
        cdef WordInstruction* instruction
        cdef int number, at
        for number in range(kernel.length):
            source = kernel.instructions + number
            if source.itemsize > 8 or source.action != MAP and source.action != CONSTANT:
                return -1
            words.append(self.word_count)
            if source.action == CONSTANT:
                memcpy(&self.add_instruction(LITERAL).literal, source.constant, source.itemsize)
                continue
            instruction = self.add_instruction(source.opcode)
            instruction.loop, instruction.arity = source.loop, source.arity
            for at in range(source.arity):
                instruction.operands[at] = words[source.operands[at]]
        return self.word_count - 1

    cdef int add_element(self, CallFields call, list words) except -2:
        cdef int kind = call.kernel.kind, at, first_offset = 1 if kind == SLICE else 2
        cdef WordInstruction* instruction = self.add_instruction(
            READ_ELEMENT if kind == SLICE else ADD_TO_ELEMENT if kind == SLICE_ADD else SET_ELEMENT
        )
        instruction.spans, instruction.operands[0] = call.spans, 0 if kind == SLICE else words[1]
        for at in range(first_offset, len(words)):
            if (<SpecFields>call.inputs[at]).element.itemsize != 8:
                return -1
            instruction.operands[1 + at - first_offset] = words[at]
        self.uses_elements, self.writes = True, self.writes or kind != SLICE
        return instruction.result


cdef ScalarProgram scalar_program(Template template, int saves, tuple numbers):
    """For a rule's template, or None. It borrows from the template, which must outlive it."""
    cdef ScalarProgram program
    cdef CallFields call
    cdef SpecFields spec
    cdef int at, kind, word, array = -1  # The register that has the array's latest value
    cdef int room = template.input_count
    for call in template.calls:
        if call.kernel is None or (<SpecFields>call.outputs[0]).ndim and not call.kernel.takes_box:
            return None
        room += max(1, call.kernel.length)
    if room > MAX_WORDS:
        return None
    program = ScalarProgram.__new__(ScalarProgram)
    program.instructions = <WordInstruction*>allocate_zeros(room * sizeof(WordInstruction))
    program.word_count = template.input_count
    for at in range(template.input_count):
        if (spec := template.specs[at]) is None:
            continue
        if not spec.is_plain or spec.element.itemsize > 8:
            return None
        if spec.ndim == 0:
            if at < saves:
                push(&program.saved_inputs, at)
            elif saves < at < template.input_count - len(numbers):  # The total so far is a scalar.
                return None
        elif array >= 0 or at < saves or spec.element.type_number != cnp.NPY_DOUBLE:
            return None
        else:
            array, program.array_spec = at, spec
    program.array_input = array
    for at in range(len(numbers)):  # The last inputs
        program.instructions[at].opcode = LITERAL
        program.instructions[at].literal.whole = numbers[at]
        program.instructions[at].result = template.input_count - len(numbers) + at
    program.length = len(numbers)
    cdef list word_of = list(range(template.input_count))
    cdef int* wanted = template.operands.items
    for call in template.calls:
        kind, words = call.kernel.kind, [word_of[wanted[at]] for at in range(len(call.inputs))]
        if call.kernel.takes_box:
            if wanted[0] != array or boxed_spec(call).ndim:
                return None
            word = program.add_element(call, words)
            array = array if kind == SLICE else len(word_of)
        elif any([(<SpecFields>operand).ndim for operand in call.inputs]):
            return None
        elif kind == ELEMENTWISE or kind == FILL:
            word = program.add_formula(call.kernel, words)
        else:
            word = words[0] if kind == SAME or kind == RESHAPE or kind == BROADCAST else -1
        if word < 0:
            return None
        word_of.append(word)
        wanted += len(call.inputs)
    if array >= 0 and not program.uses_elements:  # It only passes the array on.
        return None
    for at in range(template.outputs.size):
        word = template.outputs.items[at]
        spec = template.specs[word]
        if word != array and (spec is None or not is_double(<PyObject*>spec) or spec.weak):
            return None
        push(&program.results, -1 if word == array else word_of[word])
    return program
