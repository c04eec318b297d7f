# Matrix products, through `vectors/products.c` or the inner loop of `numpy.matmul`.

cdef enum:
    MIN_PRODUCTS_WITHOUT_GIL = 1 << 18


cdef bint multiply_matrices(CallFields call, int* operands, Result* result) except -1:
    """The kernel's instructions are `matmul`, and `multiply` for when there is nothing to sum."""
    cdef SpecFields spec = <SpecFields>call.outputs[0]
    cdef View given[2]
    cdef View x, y, out
    cdef View* pair[2]
    cdef Shape shape
    cdef int at
    cdef bint by_columns = result.prefers_columns and spec.byte_count > MAX_COPIED_BYTES
    open_views(given, operands, 2)
    try:
        for at in range(2):
            if not suits_blas(given + at):
                make_contiguous(given + at)
        by_columns = by_columns and given[0].ndim == 2 == given[1].ndim
        if by_columns:  # The transposes' product, in the other order
            as_transposed(&x, given + 1)
            as_transposed(&y, given)
        else:
            as_matrix(&x, given, True)
            as_matrix(&y, given + 1, False)
        if y.ndim == 2 and x.ndim > 2 and x.is_contiguous:  # One product for the whole batch
            shape.dims[0], shape.dims[1] = x.size // y.dims[0], y.dims[0]
            lay_out_densely(&x, shape.dims, 2)
        shape.ndim = 0
        broadcast_dims(&shape, x.dims, x.ndim - 2)
        broadcast_dims(&shape, y.dims, y.ndim - 2)
        add_axis(&shape, x.dims[x.ndim - 2])
        add_axis(&shape, y.dims[y.ndim - 1])
        lay_over(&out, spec, allocate_result(result, spec))
        lay_out_densely(&out, shape.dims, shape.ndim)
        if x.dims[x.ndim - 1] == 1:
            pair[0], pair[1] = &x, &y
            map_loop(call.kernel.instructions[1].loop, pair, 2, &out)
        elif spec.element.type_number == cnp.NPY_FLOAT and multiply_floats(&x, &y, &out):
            pass
        elif out.size * x.dims[x.ndim - 1] < MIN_PRODUCTS_WITHOUT_GIL:
            multiply_batches(call.kernel.instructions.loop, &x, &y, &out)
        else:
            with nogil:
                multiply_batches(call.kernel.instructions.loop, &x, &y, &out)
    finally:
        close_views(given, 2)
    if by_columns:
        read_by_columns(result, spec)
    return True


cdef inline Matrix matrix_of(View* view) noexcept:
    cdef npy_intp* strides = view.strides + view.ndim - 2
    cdef npy_intp width = sizeof(float)
    return Matrix(<float*>view.data, NULL, NULL, strides[0] // width, strides[1] // width)


cdef bint multiply_floats(View* x, View* y, View* out) except -1:
    """False if BLAS would be quicker."""
    cdef int axis, own, at, axes = out.ndim - 2
    cdef npy_intp m = out.dims[axes], n = out.dims[axes + 1], batch = out.size // (m * n)
    cdef Product product = Product(
        matrix_of(x), matrix_of(y), <float*>out.data, m, n, x.dims[x.ndim - 1], batch, NULL, NULL
    )
    if not beats_blas(&product):
        return False
    cdef npy_intp strides[MAX_RANK]
    cdef View* view
    cdef Py_ssize_t size = 2 * batch * sizeof(ptrdiff_t)
    cdef ptrdiff_t* offsets = <ptrdiff_t*>new_block(size)
    for at in range(2):
        view = y if at else x
        for axis in range(axes):
            own = axis - out.ndim + view.ndim
            strides[axis] = view.strides[own] if own >= 0 and view.dims[own] != 1 else 0
        list_offsets(offsets + at * batch, out.dims, strides, axes)
    product.a_offsets, product.b_offsets = offsets, offsets + batch
    try:
        run_product(&product)
    finally:
        free_block(<char*>offsets, size)
    return True


cdef inline void as_transposed(View* matrix, View* view) noexcept:
    borrow(matrix, view)
    matrix.dims[0], matrix.dims[1] = view.dims[1], view.dims[0]
    matrix.strides[0], matrix.strides[1] = view.strides[1], view.strides[0]
    matrix.is_contiguous = False


cdef int read_by_columns(Result* result, SpecFields spec) except -1:
    """For a result whose block holds the transposed matrix."""
    cdef npy_intp strides[2]
    cdef Memory memory = Memory.__new__(Memory)
    strides[0], strides[1] = spec.element.itemsize, spec.dims[0] * spec.element.itemsize
    array = array_over(result.value.block, spec, strides, memory, True)
    memory.block, memory.size = result.value.block, spec.byte_count
    result.state = EMPTY
    give_object(result, array)
    return 0


cdef bint suits_blas(View* view) noexcept:
    """Whether its matrices have contiguous rows or columns. NumPy's loop is slow on others."""
    if view.is_contiguous or view.ndim < 2:
        return view.is_contiguous
    cdef npy_intp* dims = view.dims + view.ndim - 2
    cdef npy_intp* strides = view.strides + view.ndim - 2
    if strides[1] == view.itemsize:
        return strides[0] >= dims[1] * view.itemsize
    return strides[0] == view.itemsize and strides[1] >= dims[0] * view.itemsize


cdef inline void as_matrix(View* matrix, View* view, bint is_left) noexcept:
    """A vector is a row on the left, and a column on the right."""
    cdef npy_intp dims[2]
    borrow(matrix, view)
    if view.ndim == 1:
        dims[is_left], dims[1 - is_left] = view.size, 1
        lay_out_densely(matrix, dims, 2)


cdef void multiply_batches(Loop loop, View* x, View* y, View* out) noexcept nogil:
    cdef View* views[3]
    cdef char* data[3]
    cdef npy_intp dims[4]
    cdef npy_intp steps[9]
    cdef npy_intp batch, rest, place
    cdef int at, axis, own
    views[0], views[1], views[2] = x, y, out
    dims[0], dims[1] = 1, out.dims[out.ndim - 2]
    dims[2], dims[3] = x.dims[x.ndim - 1], out.dims[out.ndim - 1]
    for at in range(3):
        steps[at] = 0
        steps[3 + 2 * at] = views[at].strides[views[at].ndim - 2]
        steps[4 + 2 * at] = views[at].strides[views[at].ndim - 1]
    for batch in range(out.size // (dims[1] * dims[3]) if out.ndim > 2 else 1):
        for at in range(3):
            data[at] = views[at].data
        rest = batch
        for axis in range(out.ndim - 3, -1, -1):
            place, rest = rest % out.dims[axis], rest // out.dims[axis]
            for at in range(3):
                own = axis - out.ndim + views[at].ndim
                if own >= 0 and views[at].dims[own] != 1:
                    data[at] += place * views[at].strides[own]
        loop.function(data, dims, steps, loop.data)


cdef enum:
    MIN_FUSED_BYTES = 1 << 15
    MAX_LOOKAHEAD = 12


cdef bint add_outer_product(Step* product) except -1:
    """Runs an outer product with a later step, if that adds it to an array that it may overwrite.

    A matrix that multiplies vectors gets its gradient so. Made whole, each term would be written to
    memory and read back. It keeps the GIL, so no other code sees the two steps half done.
    """
    global steps_run
    cdef CallFields call = <CallFields>product.what
    cdef SpecFields spec = <SpecFields>call.outputs[0], left = <SpecFields>call.inputs[0]
    if spec.byte_count < MIN_FUSED_BYTES or spec.ndim != 2 or left.ndim != 2 or left.dims[1] != 1:
        return False
    if (<SpecFields>call.inputs[1]).ndim != 2:
        return False
    cdef Step* addition = term_user(product) if product.uses == 2 else NULL  # The loop has one use.
    if addition == NULL:
        return False
    cdef CallFields adding = <CallFields>addition.what
    cdef int* operands = operands_of(addition)
    cdef Step* total = step_at(operands[0])
    if adding.op is not lent.add and adding.kernel.kind != SLICE_ADD:
        return False
    if (
        total.what != <PyObject*>adding.outputs[0]
        or (<SpecFields>total.what).element is not spec.element
    ):
        return False
    cdef int at
    for at in range(2, arity_of(addition)):
        if not holds_an_int(step_at(operands[at])):
            return False
    if not is_at_hand(operands_of(product)[0], left):
        return False
    if not is_at_hand(operands_of(product)[1], call.inputs[1]):
        return False
    if not can_be_overwritten(total) or not is_at_hand(operands[0], <SpecFields>total.what):
        return False
    cdef View whole, region
    cdef Result result
    lay_over(&whole, <SpecFields>total.what, NULL)
    borrow(&region, &whole)
    if adding.kernel.kind == SLICE_ADD:
        narrow_to_box(&region, &whole, adding.spans, operands + 2)
    if region.size != spec.count or not take_shape(&region, spec):
        return False
    cdef View factors[2]
    cdef char* row = new_block(spec.strides[0])
    open_views(factors, operands_of(product), 2)
    result.flags = 0
    region.data = take_over(total, &result) + <uintptr_t>region.data
    add_rows(
        call.kernel.instructions[1].loop, adding.kernel.instructions.loop, factors, row, &region
    )
    close_views(factors, 2)
    free_block(row, spec.strides[0])
    complete(addition, &result)
    result.state = EMPTY
    complete(product, &result)
    steps_run += 2
    return True


cdef Step* term_user(Step* product) noexcept:
    """A step soon after it that has it as its second operand, or NULL."""
    cdef Step* later
    cdef int distance
    for distance in range(1, MAX_LOOKAHEAD):
        later = later_native_step(product, distance)
        if later != NULL and arity_of(later) >= 2 and step_at(operands_of(later)[1]) == product:
            return later
    return NULL


cdef inline bint is_at_hand(int slot, SpecFields spec) noexcept:
    """Whether a view of it can be opened with no Python."""
    cdef Step* step = step_at(slot)
    if step.what != <PyObject*>spec:
        return False
    return (
        step.state == BLOCK
        or step.state == INLINE
        or step.state == OBJECT and fits(step.value.object, spec)
    )


cdef void add_rows(Loop multiply, Loop add, View* factors, char* row, View* total) noexcept:
    cdef char* data[3]
    cdef npy_intp steps[3]
    cdef npy_intp at
    for at in range(total.dims[0]):
        data[0] = factors[0].data + at * factors[0].strides[0]
        data[1], data[2] = factors[1].data, row
        steps[0], steps[1], steps[2] = 0, factors[1].strides[1], total.itemsize
        multiply.function(data, total.dims + 1, steps, multiply.data)
        data[0], data[1] = total.data + at * total.strides[0], row
        data[2] = data[0]
        steps[0], steps[1], steps[2] = total.strides[1], total.itemsize, total.strides[1]
        add.function(data, total.dims + 1, steps, add.data)
