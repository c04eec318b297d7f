# Reduces adjacent axes of an array, with the inner loop of a ufunc.

cdef enum:
    FOLDED_BYTES = 2048  # Short rows are taken this many bytes at a time.
    MAX_TERMS = 256  # That are added one after another, along the first axes


cdef struct Reduction:
    # It reduces the middle axis of an array of shape `(outer, count, inner)`, in C order.
    Instruction* instruction
    char* x
    char* out
    npy_intp outer, count, inner
    int parts


cdef inline Reduction reduction_of(Instruction* instruction, View* x, View* out) noexcept nogil:
    cdef Reduction reduction = Reduction(instruction, x.data, out.data, 1, 1, 1, 1)
    cdef int axis
    for axis in range(x.ndim):
        if axis < instruction.first_axis:
            reduction.outer *= x.dims[axis]
        elif axis < instruction.end_axis:
            reduction.count *= x.dims[axis]
        else:
            reduction.inner *= x.dims[axis]
    return reduction


cdef int reduce_view(Instruction* instruction, View* source, View* out) except -1:
    cdef View x
    borrow(&x, source)
    make_contiguous(&x)
    try:
        run_reduction(reduction_of(instruction, &x, out))
    finally:
        close_view(&x)
    return 0


cdef int run_reduction(Reduction reduction) except -1:
    cdef npy_intp size = reduction.outer * reduction.count * reduction.inner
    if reduction.outer == 1 and reduction.inner > 1 and reduction.count > MAX_TERMS:
        return reduce_columns(reduction)
    if size < MIN_ELEMENTS_WITHOUT_GIL:
        reduce_part(&reduction, 0, 0)
    else:
        reduction.parts = parts_for(reduction.outer, size)
        with nogil:
            run_parts(reduce_part, &reduction, reduction.parts)
    return 0


cdef int reduce_columns(Reduction whole) except -1:
    """In two stages, which lets threads share the first, and keeps a sum's rounding small.

    The first takes several short rows for one long row, and leaves that many partial results.
    """
    cdef npy_intp row_bytes = whole.inner * whole.instruction.itemsize
    cdef npy_intp folded = max(1, min(FOLDED_BYTES // row_bytes, whole.count // 64))
    cdef npy_intp groups = 2 * (whole.count // folded // (2 * MAX_TERMS) + 1)
    cdef npy_intp terms = whole.count // folded // groups
    cdef npy_intp partials = groups * folded, rest = whole.count - partials * terms
    cdef Py_ssize_t size = (partials + rest) * row_bytes
    cdef char* between = new_block(size)
    try:
        run_reduction(
            Reduction(whole.instruction, whole.x, between, groups, terms, folded * whole.inner, 1)
        )
        memcpy(
            between + partials * row_bytes, whole.x + partials * terms * row_bytes, rest * row_bytes
        )
        whole.x, whole.count = between, partials + rest
        return run_reduction(whole)
    finally:
        free_block(between, size)


cdef void reduce_part(void* context, int part, int worker) noexcept nogil:
    cdef Reduction* reduction = <Reduction*>context
    cdef npy_intp count = reduction.count, inner = reduction.inner
    cdef npy_intp width = reduction.instruction.itemsize, row = inner * width, block, at, length
    cdef npy_intp start = reduction.outer * part // reduction.parts
    cdef npy_intp outer = reduction.outer * (part + 1) // reduction.parts - start
    cdef npy_intp first = 0 if reduction.instruction.starts_at_zero else 1
    cdef char* x = reduction.x + start * count * row
    cdef char* out = reduction.out + start * row
    cdef char* data[3]
    cdef npy_intp steps[3]
    cdef Loop loop = reduction.instruction.loop
    if first == 0:
        memset(out, 0, outer * row)
    for block in range(outer * first):
        memcpy(out + block * row, x + block * count * row, row)
    if inner == 1 and count < 8 and reduction.outer > count:  # Short rows go column by column.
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
