# Runs a formula: a few elementwise loops and reductions, traced from an op's NumPy form.

cdef enum:
    BLOCK_ELEMENTS = 4096  # A longer formula goes through in blocks, whose temporaries stay cached.
    LONG_SUM = 2048  # As in `ir/forms/families.py`


cdef inline bint run_formula(CallFields call, int* operands, Result* result) except -1:
    cdef Kernel kernel = call.kernel
    cdef SpecFields spec = <SpecFields>call.outputs[0]
    cdef int at, arity = len(call.inputs)
    cdef View registers[MAX_OPERANDS + MAX_INSTRUCTIONS]
    cdef View out
    cdef View* inputs[3]
    cdef Instruction* first = kernel.instructions
    cdef char* data = NULL
    cdef Step* operand
    if kernel.kind == REDUCTION and is_long_sum(kernel, <SpecFields>call.inputs[0], spec):
        return False
    open_views(registers, operands, arity)
    try:
        # A longer formula could run out of memory halfway, with its operand overwritten.
        if kernel.length == 1 and first.action == MAP:
            for at in range(arity):
                operand = step_at(operands[at])
                if operand.state == BLOCK and operand.uses == 1 and operand.what == <PyObject*>spec:
                    data = take_over(operand, result)
                    break
            lay_over(&out, spec, data if data != NULL else allocate_result(result, spec))
            for at in range(first.arity):
                inputs[at] = registers + first.operands[at]
            map_loop(first.loop, inputs, first.arity, &out)
        else:
            lay_over(&out, spec, allocate_result(result, spec))
            if kernel.kind == ELEMENTWISE and out.size > 2 * BLOCK_ELEMENTS:
                evaluate_in_blocks(kernel, registers, arity, &out)
            else:
                evaluate(kernel, registers, arity, &out)
    finally:
        close_views(registers, arity)
    return True


cdef inline bint is_long_sum(Kernel kernel, SpecFields x, SpecFields out) noexcept:
    """NumPy's form adds these in 64 bits, since the loop adds pairwise only along the last axis."""
    if kernel.instructions.starts_at_zero and out.inexact and out.count > 1:
        return x.count // out.count > LONG_SUM and kernel.instructions.end_axis < x.ndim
    return False


cdef int evaluate(Kernel kernel, View* registers, int arity, View* out) except -1:
    """The last instruction writes to `out`. A reduction's axes stay, with size 1."""
    cdef int number, at, done = 0
    cdef Instruction* instruction
    cdef View* target
    cdef View* inputs[3]
    cdef Shape shape
    try:
        for number in range(kernel.length):
            instruction, target = kernel.instructions + number, registers + arity + number
            target.itemsize, target.array, target.block = instruction.itemsize, NULL, NULL
            done += 1
            shape.ndim = 0
            for at in range(instruction.arity):
                inputs[at] = registers + instruction.operands[at]
                if instruction.action != COUNT:
                    broadcast_dims(&shape, inputs[at].dims, inputs[at].ndim)
            if instruction.action == REDUCE:
                for at in range(instruction.first_axis, instruction.end_axis):
                    shape.dims[at] = 1
            elif number == kernel.length - 1 and kernel.kind == ELEMENTWISE:
                broadcast_dims(&shape, out.dims, out.ndim)
            lay_out_densely(target, shape.dims, shape.ndim)
            if number == kernel.length - 1:
                target.data = out.data
            elif instruction.action == CONSTANT:
                target.data = <char*>instruction.constant
            else:
                give_memory(target)
            if instruction.action == MAP:
                map_loop(instruction.loop, inputs, instruction.arity, target)
            elif instruction.action == REDUCE:
                reduce_view(instruction, inputs[0], target)
            elif instruction.action == COUNT:
                write_count(instruction, inputs[0], target)
    finally:
        close_views(registers + arity, done)
    return 0


cdef void write_count(Instruction* instruction, View* x, View* target) noexcept:
    cdef int axis
    cdef double count = 1
    for axis in range(instruction.first_axis, instruction.end_axis):
        count *= x.dims[axis]
    if target.itemsize == sizeof(float):
        (<float*>target.data)[0] = count
    else:
        (<double*>target.data)[0] = count


cdef int evaluate_in_blocks(Kernel kernel, View* operands, int arity, View* out) except -1:
    """Cuts the first axis, or all the elements if nothing is broadcast or reduced."""
    cdef View registers[MAX_OPERANDS + MAX_INSTRUCTIONS]
    cdef View whole[MAX_OPERANDS + 1]
    cdef View* part
    cdef View block
    cdef bint is_flat = kernel.first_reduced_axis == MAX_RANK
    cdef npy_intp start = 0, rows, length, blocks = 0
    cdef int at
    for at in range(arity):
        if operands[at].size > 1:
            is_flat = is_flat and operands[at].size == out.size and operands[at].is_contiguous
        if kernel.first_reduced_axis < MAX_RANK and 0 != operands[at].ndim != out.ndim:
            return evaluate(kernel, operands, arity, out)
    if kernel.first_reduced_axis == 0:
        return evaluate(kernel, operands, arity, out)
    for at in range(arity + 1):
        borrow(whole + at, operands + at if at < arity else out)
        if is_flat:
            length = whole[at].size
            lay_out_densely(whole + at, &length, length > 1)
    length = whole[arity].dims[0]
    rows = max(1, BLOCK_ELEMENTS // (out.size // length))
    while start < length:
        for at in range(arity + 1):
            part = &registers[at] if at < arity else &block
            borrow(part, whole + at)
            if part.ndim == whole[arity].ndim and part.dims[0] > 1:
                part.data += start * part.strides[0]
                part.dims[0] = min(rows, length - start)
                part.size = part.size // length * part.dims[0]
        evaluate(kernel, registers, arity, &block)
        start += rows
        blocks += 1
        if blocks % 256 == 0:
            with nogil:  # Lets other threads run.
                pass
    return 0


cdef int reduce_view(Instruction* instruction, View* source, View* out) except -1:
    cdef View x
    cdef npy_intp outer = 1, count = 1, inner = 1
    cdef int axis
    borrow(&x, source)
    make_contiguous(&x)
    for axis in range(x.ndim):
        if axis < instruction.first_axis:
            outer *= x.dims[axis]
        elif axis < instruction.end_axis:
            count *= x.dims[axis]
        else:
            inner *= x.dims[axis]
    if x.size < MIN_ELEMENTS_WITHOUT_GIL:
        reduce_rows(instruction, x.data, out.data, outer, count, inner)
    else:
        with nogil:
            reduce_rows(instruction, x.data, out.data, outer, count, inner)
    close_view(&x)
    return 0


cdef void reduce_rows(
    Instruction* instruction, char* x, char* out, npy_intp outer, npy_intp count, npy_intp inner
) noexcept nogil:
    """Reduces the middle axis of an array of shape `(outer, count, inner)`."""
    cdef npy_intp width = instruction.itemsize, row = inner * width, block, at, length
    cdef npy_intp first = 0 if instruction.starts_at_zero else 1
    cdef char* data[3]
    cdef npy_intp steps[3]
    cdef Loop loop = instruction.loop
    if first == 0:
        memset(out, 0, outer * row)
    for block in range(outer * first):
        memcpy(out + block * row, x + block * count * row, row)
    if inner == 1 and count < 8 and outer > count:  # Short rows are combined column by column.
        steps[0], steps[1], steps[2] = width, count * width, width
        for at in range(first, count):
            data[0], data[1], data[2] = out, x + at * width, out
            loop.function(data, &outer, steps, loop.data)
        return
    steps[0] = steps[2] = 0 if inner == 1 else width
    steps[1], length = width, count - first if inner == 1 else inner
    for block in range(outer if length else 0):
        for at in range(first, first + 1 if inner == 1 else count):
            data[0] = data[2] = out + block * row
            data[1] = x + (block * count + at) * row
            loop.function(data, &length, steps, loop.data)
