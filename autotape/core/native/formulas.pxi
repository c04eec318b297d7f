# Runs a formula: a few elementwise loops and reductions, traced from an op's NumPy form.

cdef enum:
    BLOCK_ELEMENTS = 4096  # A longer formula goes through in blocks, whose temporaries stay cached.
    LONG_SUM = 2048  # As in `ir/forms/families.py`


cdef inline bint run_formula(CallFields call, int* operands, Result* result) except -1:
    cdef Kernel kernel = call.kernel
    cdef SpecFields spec = <SpecFields>call.outputs[0]
    cdef int at, arity = len(call.inputs)
    cdef View registers[MAX_FORMULA_OPERANDS + MAX_INSTRUCTIONS]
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
    """NumPy's form adds these in 64 bits, since the loop adds pairwise only along the last axis.

    Along the first axes, `reduce_columns` is precise enough.
    """
    if kernel.instructions.first_axis == 0:
        return False
    if kernel.instructions.starts_at_zero and out.inexact and out.count > 1:
        return x.count // out.count > LONG_SUM and kernel.instructions.end_axis < x.ndim
    return False


cdef int evaluate(Kernel kernel, View* registers, int arity, View* out) except -1:
    """The last instruction writes to `out`. A reduction's axes stay, with size 1."""
    cdef int number, done = 0
    cdef Instruction* instruction
    cdef View* target
    cdef View* inputs[3]
    cdef bint is_last
    try:
        for number in range(kernel.length):
            instruction, target = kernel.instructions + number, registers + arity + number
            is_last = number == kernel.length - 1
            lay_out_result(
                instruction, registers, inputs, target,
                out if is_last and kernel.kind == ELEMENTWISE else NULL,
            )
            done += 1
            if is_last:
                target.data = out.data
            elif instruction.action != CONSTANT:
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


cdef inline void lay_out_result(
    Instruction* instruction, View* registers, View** inputs, View* target, View* at_least
) noexcept nogil:
    """Also lists the instruction's inputs. Only a constant gets its memory."""
    cdef Shape shape
    cdef int at
    target.itemsize, target.array, target.block = instruction.itemsize, NULL, NULL
    target.data, shape.ndim = <char*>instruction.constant, 0
    for at in range(instruction.arity):
        inputs[at] = registers + instruction.operands[at]
        if instruction.action != COUNT:
            broadcast_dims(&shape, inputs[at].dims, inputs[at].ndim)
    if instruction.action == REDUCE:
        for at in range(instruction.first_axis, instruction.end_axis):
            shape.dims[at] = 1
    elif at_least != NULL:
        broadcast_dims(&shape, at_least.dims, at_least.ndim)
    lay_out_densely(target, shape.dims, shape.ndim)


cdef void write_count(Instruction* instruction, View* x, View* target) noexcept nogil:
    cdef int axis
    cdef double count = 1
    for axis in range(instruction.first_axis, instruction.end_axis):
        count *= x.dims[axis]
    if target.itemsize == sizeof(float):
        (<float*>target.data)[0] = count
    else:
        (<double*>target.data)[0] = count


cdef struct Blocks:
    Instruction* instructions
    int length, arity, parts
    View whole[MAX_FORMULA_OPERANDS + 1]  # The operands, and then the result
    npy_intp rows, count  # Of the first axis in one block; and how many blocks there are
    char* scratch
    npy_intp temporary_bytes


cdef int evaluate_in_blocks(Kernel kernel, View* operands, int arity, View* out) except -1:
    """Cuts the first axis, or all the elements if nothing is broadcast or reduced."""
    cdef Blocks blocks
    cdef View* whole = blocks.whole
    cdef bint reduces = kernel.first_reduced_axis < MAX_RANK, is_flat = not reduces
    cdef npy_intp length
    cdef int at, widest = 0
    for at in range(arity):
        if operands[at].size > 1:
            is_flat = is_flat and operands[at].size == out.size and operands[at].is_contiguous
        if reduces and 0 != operands[at].ndim != out.ndim:
            return evaluate(kernel, operands, arity, out)
    # With a short first axis, each thread would need temporaries nearly as large as the result.
    if kernel.first_reduced_axis == 0 or not is_flat and out.dims[0] < 4:
        return evaluate(kernel, operands, arity, out)
    for at in range(arity + 1):
        if reduces and at < arity:
            make_contiguous(operands + at)
        borrow(whole + at, operands + at if at < arity else out)
        if is_flat:
            length = whole[at].size
            lay_out_densely(whole + at, &length, length > 1)
    for at in range(kernel.length):
        widest = max(widest, kernel.instructions[at].itemsize)
    length = whole[arity].dims[0]
    blocks.instructions, blocks.length, blocks.arity = kernel.instructions, kernel.length, arity
    blocks.rows = max(1, BLOCK_ELEMENTS // (out.size // length))
    blocks.count = (length + blocks.rows - 1) // blocks.rows
    blocks.parts = parts_for(blocks.count, <double>out.size * kernel.passes)
    blocks.temporary_bytes = (blocks.rows * (out.size // length) * widest | 63) + 1
    cdef Py_ssize_t size = min(blocks.parts, thread_count())
    size = (1 if size == 1 else thread_count()) * kernel.length * blocks.temporary_bytes
    blocks.scratch = new_block(size)
    with nogil:
        run_parts(evaluate_part, &blocks, blocks.parts)
    free_block(blocks.scratch, size)
    return 0


cdef void evaluate_part(void* context, int part, int worker) noexcept nogil:
    cdef Blocks* blocks = <Blocks*>context
    cdef View registers[MAX_FORMULA_OPERANDS + MAX_INSTRUCTIONS]
    cdef View out
    cdef View* view
    cdef View* inputs[3]
    cdef Instruction* instruction
    cdef Reduction reduction
    cdef int at, arity = blocks.arity, last = blocks.length - 1
    cdef npy_intp block, start, length = blocks.whole[arity].dims[0]
    cdef char* scratch = blocks.scratch + worker * blocks.length * blocks.temporary_bytes
    for block in range(
        blocks.count * part // blocks.parts, blocks.count * (part + 1) // blocks.parts
    ):
        start = block * blocks.rows
        for at in range(arity + 1):
            view = &registers[at] if at < arity else &out
            borrow(view, blocks.whole + at)
            if view.ndim == blocks.whole[arity].ndim and view.dims[0] > 1:
                view.data += start * view.strides[0]
                view.dims[0] = min(blocks.rows, length - start)
                view.size = view.size // length * view.dims[0]
        for at in range(blocks.length):
            instruction, view = blocks.instructions + at, registers + arity + at
            lay_out_result(instruction, registers, inputs, view, &out if at == last else NULL)
            if instruction.action != CONSTANT:
                view.data = out.data if at == last else scratch + at * blocks.temporary_bytes
            if instruction.action == MAP:
                map_alone(instruction.loop, inputs, instruction.arity, view)
            elif instruction.action == REDUCE:
                reduction = reduction_of(instruction, inputs[0], view)
                reduce_part(&reduction, 0, 0)
            elif instruction.action == COUNT:
                write_count(instruction, inputs[0], view)
