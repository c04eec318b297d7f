# Native kernels. An op's form gives a recipe for one, which serves all sizes of its operands.
# The arithmetic is NumPy's: each ufunc publishes its inner loops.

cdef enum Kind:
    ELEMENTWISE, REDUCTION, PRODUCT, SAME, RESHAPE, TRANSPOSE, BROADCAST, FILL
    CONCAT, STACK, SLICE, SLICE_ADD, SLICE_SET, GATHER, SCATTER_ADD, SCATTER_SET
    SOLUTION, MATRIX_INVERSE, DETERMINANT, COFACTORS

KINDS = """
elementwise reduction product same reshape transpose broadcast fill
concat stack slice slice_add slice_set gather scatter_add scatter_set
solution inverse determinant cofactors
""".split()

cdef enum Action:
    MAP, REDUCE, CONSTANT, COUNT

cdef enum:
    MAX_OPERANDS = 4
    MAX_FORMULA_OPERANDS = 6  # The last step of Adam has five.
    MAX_INSTRUCTIONS = 48
    MAX_FAMILIES = 4096

cdef struct Instruction:
    int action
    int opcode  # For a `ScalarProgram`
    Loop loop
    int arity
    int operands[3]  # Registers: the call's inputs, and then each instruction's result
    int itemsize
    int first_axis, end_axis  # Of a reduction
    bint starts_at_zero
    double constant[2]  # Its bytes, aligned


@cython.final
cdef class Kernel:
    cdef int kind
    cdef Instruction* instructions
    cdef int length, passes
    cdef int first_reduced_axis  # Of any instruction; MAX_RANK if there is none
    cdef int axis, axis_count
    cdef int axes[MAX_RANK]
    cdef bint keeps_axes
    cdef CallFields model  # The first call of its family
    cdef ElementInfo element  # Of the result
    cdef bint takes_shape, takes_box  # As attributes
    cdef dict resizable_rules  # See `Sweep.new_rule`.

    def __dealloc__(self):
        PyMem_RawFree(self.instructions)


cdef object family_of(op, tuple specs, tuple key):
    """What a call's key says besides sizes; None if no native kernel could run it."""
    cdef list family = [op]
    cdef SpecFields spec
    cdef int at, code, last = -1
    cdef bint are_alike = len(specs) > MAX_FORMULA_OPERANDS
    for spec in specs:
        if spec is None or not spec.is_plain:
            return None
        code = (spec.element.number * 2 + spec.host_scalar) * (MAX_RANK + 1) + spec.ndim
        are_alike = are_alike and (last < 0 or code == last)
        last = code
        family.append(code)
    if are_alike:  # A join of any number of tensors
        family = [op, last, -1]
    for at in range(2, len(key), 2):
        family.append(key[at])
        if key[at] is not SHAPE and key[at] is not BOX:
            family.append(key[at + 1])
    return tuple(family)


cdef Kernel new_kernel(CallFields call, family, Flags flags):
    """Makes the family's kernel from its first call, which Python has resolved, or gives None."""
    recipe_for = call.op.form.native
    if recipe_for is None or call.jaxpr is not None or call.multiple or call.is_placed:
        return None
    if not (<SpecFields?>call.outputs[0]).is_plain:
        return None
    if (recipe := as_wide_as(flags.settings, recipe_for, (call,))) is None:
        return None
    cdef Kernel kernel = Kernel()
    kernel.kind, kernel.model, kernel.resizable_rules = KINDS.index(recipe.kind), call, {}
    kernel.element, kernel.first_reduced_axis = (<SpecFields>call.outputs[0]).element, MAX_RANK
    kernel.takes_shape, kernel.takes_box = SHAPE in call.attrs, BOX in call.attrs
    if not read_instructions(kernel, recipe.instructions, len(call.inputs)):
        return None
    read_axes(kernel, call.attrs)
    if kernel.kind == TRANSPOSE and sorted(call.attrs["axes"]) != list(range(kernel.axis_count)):
        return None
    if len(flags.kernels) >= MAX_FAMILIES:
        flags.kernels.clear()
    flags.kernels[family] = kernel
    return kernel


cdef int read_axes(Kernel kernel, dict attrs) except -1:
    axes = attrs.get("axes" if kernel.kind == TRANSPOSE else "axis")
    if kernel.kind == CONCAT or kernel.kind == STACK:
        kernel.axis = axes
    elif kernel.kind == TRANSPOSE or kernel.kind == REDUCTION:
        kernel.axis_count = len(axes)
        kernel.keeps_axes = kernel.model.outputs[0].ndim == kernel.model.inputs[0].ndim
        for at in range(kernel.axis_count):
            kernel.axes[at] = axes[at]
    return 0


cdef bint read_instructions(Kernel kernel, instructions, int inputs) except -1:
    """False if one of them has no native loop. `ir/forms/recipes.py` describes them."""
    cdef Instruction* instruction
    cdef cnp.ndarray constant
    cdef bint is_formula = kernel.kind == ELEMENTWISE or kernel.kind == REDUCTION
    if len(instructions) > MAX_INSTRUCTIONS or is_formula and inputs > MAX_FORMULA_OPERANDS:
        return False
    kernel.instructions = <Instruction*>allocate_zeros(len(instructions) * sizeof(Instruction))
    for action, subject, dtypes, operands, axes in instructions:
        instruction = kernel.instructions + kernel.length
        instruction.itemsize, instruction.arity = dtypes[len(dtypes) - 1].itemsize, len(operands)
        if len(operands) > 3 or instruction.itemsize > <int>sizeof(instruction.constant):
            return False
        for at in range(len(operands)):
            instruction.operands[at] = operands[at]
        if axes:
            instruction.first_axis, instruction.end_axis = min(axes), max(axes) + 1
            kernel.first_reduced_axis = min(kernel.first_reduced_axis, instruction.first_axis)
            if instruction.end_axis - instruction.first_axis != len(axes):
                return False
        if action == "constant":
            instruction.action, constant = CONSTANT, subject
            memcpy(instruction.constant, cnp.PyArray_DATA(constant), instruction.itemsize)
        elif action == "count":
            instruction.action = COUNT
        else:
            instruction.action = REDUCE if action == "reduce" else MAP
            instruction.starts_at_zero = subject is np.add
            instruction.loop = loop_for(action, subject, dtypes)
            in_doubles = action == "map" and all([dtype == FLOAT64 for dtype in dtypes])
            instruction.opcode = OPCODES.get(subject, IN_LOOP) if in_doubles else IN_LOOP
            kernel.passes += 1
            if instruction.loop.function == NULL:
                return False
        kernel.length += 1
    return True


cdef Loop loop_for(action, subject, dtypes) except *:
    cdef Loop loop = Loop(NULL, NULL)
    cdef cnp.ufunc ufunc
    cdef int entry, at
    if action == "cast":
        loop = cast_loop(dtypes[0], dtypes[1])
    elif action == "imag":
        loop = complex_cast_loop(dtypes[0], dtypes[1], FROM_IMAGINARY)
    elif action == "complex":
        loop = Loop(join_parts, <void*><uintptr_t>dtypes[0].itemsize)
    elif action == "routine":
        loop.function = <LoopFunction>PyCapsule_GetPointer(subject, PyCapsule_GetName(subject))
    elif action == "where":
        loop = where_loop(dtypes[1].itemsize)
    else:
        ufunc = subject
        for entry in range(ufunc.ntypes if ufunc.nargs == len(dtypes) else 0):
            if all([
                cnp.PyArray_EquivTypenums(ufunc.types[entry * ufunc.nargs + at], dtypes[at].num)
                for at in range(ufunc.nargs)
            ]):
                loop.function = <LoopFunction><void*>ufunc.functions[entry]
                loop.data = NULL if ufunc.data == NULL else ufunc.data[entry]
                break
    return loop


cdef inline bint run_kernel(CallFields call, int* operands, Result* result) except -1:
    """False, with the operands as they were, if this call must run in Python after all."""
    cdef int at, kind = call.kernel.kind
    cdef SpecFields spec
    for at in range(len(call.inputs)):
        if step_at(operands[at]).what != <PyObject*>call.inputs[at]:  # As a weak type may differ
            spec, declared = <SpecFields>step_at(operands[at]).what, call.inputs[at]
            if not spec.is_plain or spec.shape != declared.shape or spec.dtype != declared.dtype:
                return False
    if kind == ELEMENTWISE or kind == REDUCTION:
        return run_formula(call, operands, result)
    if kind == PRODUCT:
        return multiply_matrices(call, operands, result)
    if kind >= SOLUTION:
        return run_factorization(call, operands, result)
    return run_move(call, operands, result)


cdef inline bint writes_in_place(int kind) noexcept:
    return kind == SLICE_ADD or kind == SLICE_SET or kind == SCATTER_ADD or kind == SCATTER_SET


cdef double kernel_saving(CallFields call) noexcept:
    """The microseconds that XLA would save, by fusing passes over memory that no cache holds."""
    cdef int kind = call.kernel.kind, passes = 1
    cdef SpecFields moved = <SpecFields>call.outputs[0], first
    if (
        kind == SAME
        or kind == RESHAPE
        or kind == TRANSPOSE
        or kind == BROADCAST
        or kind >= SOLUTION
    ):
        return 0
    if kind == PRODUCT:
        first = <SpecFields>call.inputs[0]
        return -lent.loss_per_product * moved.count * first.dims[first.ndim - 1]
    if writes_in_place(kind):
        passes = -1  # The loop writes in place, and XLA may copy the whole array.
    elif kind == REDUCTION:
        moved = <SpecFields>call.inputs[0]
    elif kind == ELEMENTWISE:
        passes = call.kernel.passes
    return lent.saving_per_byte * passes * max(0, moved.byte_count - lent.cached_bytes)
