# Strided views of operands, and running an inner loop over them.

cdef enum:
    MIN_ELEMENTS_WITHOUT_GIL = 1 << 15
    TILE_DOUBLES = 512
    TILE_BYTES = 8 * TILE_DOUBLES

cdef struct View:
    char* data
    int ndim, itemsize
    npy_intp size
    npy_intp* dims
    npy_intp* strides
    bint is_contiguous
    # What `close_view` frees
    PyObject* array
    char* block
    Py_ssize_t block_bytes
    # Room for what the pointers above point to, if nothing else has it
    double scalar[2]
    npy_intp own_dims[MAX_RANK]
    npy_intp own_strides[MAX_RANK]


cdef inline bint fits(PyObject* value, SpecFields spec) noexcept:
    """Whether it is a NumPy array that is just as a plain spec says."""
    cdef int axis
    if type(<object>value) is not cnp.ndarray:
        return False
    if cnp.PyArray_NDIM(<cnp.ndarray>value) != spec.ndim:
        return False
    for axis in range(spec.ndim):
        if cnp.PyArray_DIM(<cnp.ndarray>value, axis) != spec.dims[axis]:
            return False
    return cnp.PyArray_ISBEHAVED_RO(<cnp.ndarray>value) and (
        cnp.PyArray_TYPE(<cnp.ndarray>value) == spec.element.type_number
        or cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(<cnp.ndarray>value), spec.element.type_number)
    )


cdef inline void lay_over(View* view, SpecFields spec, char* data) noexcept:
    view.data, view.ndim, view.itemsize = data, spec.ndim, spec.element.itemsize
    view.size, view.dims, view.strides = spec.count, spec.dims, spec.strides
    view.is_contiguous, view.array, view.block = True, NULL, NULL


cdef inline int open_view(View* view, int slot) except -1:
    """The view owns nothing if this raises."""
    cdef Step* step = step_at(slot)
    cdef int type_number = (<SpecFields>step.what).element.type_number
    lay_over(view, <SpecFields>step.what, <char*>view.scalar)
    if step.state == BLOCK:
        view.data = step.value.block
    elif step.state == INLINE:
        memcpy(view.scalar, step.value.bytes, INLINE_BYTES)
    elif (
        type(<object>step.value.object) is float and type_number == cnp.NPY_FLOAT and not view.ndim
    ):
        (<float*>view.scalar)[0] = PyFloat_AS_DOUBLE(<object>step.value.object)
    else:
        open_object(view, <object>step.value.object, <SpecFields>step.what)
    return 0


cdef int open_object(View* view, value, SpecFields spec) except -1:
    if type(value) is float and spec.element.type_number == cnp.NPY_DOUBLE and not spec.ndim:
        view.scalar[0] = value
    elif type(value) is int and cnp.PyTypeNum_ISSIGNED(spec.element.type_number) and not spec.ndim:
        if view.itemsize == 8:
            (<int64_t*>view.scalar)[0] = value
        else:
            (<int32_t*>view.scalar)[0] = value
    else:
        if type(value) is not cnp.ndarray:
            value = lent.to_host(value, spec)
        if not fits(<PyObject*>value, spec):
            value = np.require(value, spec.dtype, "AE").reshape(spec.shape)
        Py_INCREF(value)
        view.array, view.data = <PyObject*>value, cnp.PyArray_BYTES(<cnp.ndarray>value)
        if not cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>value):
            view.is_contiguous, view.strides = False, cnp.PyArray_STRIDES(<cnp.ndarray>value)
    return 0


cdef inline void close_view(View* view) noexcept:
    discard(view.array)
    if view.block != NULL:
        free_block(view.block, view.block_bytes)


cdef inline void close_views(View* views, int count) noexcept:
    cdef int at
    for at in range(count):
        close_view(views + at)


cdef inline int open_views(View* views, int* slots, int count) except -1:
    cdef int at
    for at in range(count):
        try:
            open_view(views + at, slots[at])
        except BaseException:
            close_views(views, at)
            raise
    return 0


cdef inline void borrow(View* view, View* of) noexcept nogil:
    """The same view, owning nothing, with a layout that can be changed."""
    cdef int axis
    view.data, view.ndim, view.itemsize, view.size = of.data, of.ndim, of.itemsize, of.size
    view.is_contiguous, view.array, view.block = of.is_contiguous, NULL, NULL
    view.dims, view.strides = view.own_dims, view.own_strides
    for axis in range(of.ndim):
        view.own_dims[axis], view.own_strides[axis] = of.dims[axis], of.strides[axis]


cdef inline void lay_out_densely(View* view, npy_intp* dims, int ndim) noexcept nogil:
    cdef int axis
    view.ndim, view.size, view.is_contiguous = ndim, 1, True
    for axis in range(ndim - 1, -1, -1):
        view.own_dims[axis], view.own_strides[axis] = dims[axis], view.size * view.itemsize
        view.size *= dims[axis]
    view.dims, view.strides = view.own_dims, view.own_strides


cdef inline int give_memory(View* view) except -1:
    view.block_bytes = view.size * view.itemsize
    if view.block_bytes <= <Py_ssize_t>sizeof(view.scalar):
        view.data = <char*>view.scalar
    else:
        view.data = view.block = new_block(view.block_bytes)
    return 0


cdef int make_contiguous(View* view) except -1:
    """For a view that owns no block yet."""
    cdef View source
    if not view.is_contiguous:
        borrow(&source, view)
        lay_out_densely(view, source.dims, source.ndim)
        give_memory(view)
        copy_view(&source, view)
    return 0


cdef inline void copy_view(View* source, View* target) noexcept:
    map_loop(Loop(copy_elements, <void*><uintptr_t>target.itemsize), &source, 1, target)


cdef inline void map_loop(Loop loop, View** inputs, int arity, View* out) noexcept:
    """Runs an elementwise loop over inputs that broadcast to `out`."""
    if out.size < MIN_ELEMENTS_WITHOUT_GIL:
        map_alone(loop, inputs, arity, out)
    else:
        with nogil:
            map_strided(loop, inputs, arity, out, True)


cdef inline void map_alone(Loop loop, View** inputs, int arity, View* out) noexcept nogil:
    cdef char* data[4]
    cdef npy_intp steps[4]
    cdef npy_intp size = out.size
    cdef bint is_flat = out.is_contiguous
    cdef int at
    for at in range(arity):
        data[at], steps[at] = inputs[at].data, inputs[at].itemsize
        if inputs[at].size != size or not inputs[at].is_contiguous:
            steps[at] = 0
            is_flat = is_flat and inputs[at].size == 1
    data[arity], steps[arity] = out.data, out.itemsize
    if is_flat:
        loop.function(data, &size, steps, loop.data)
    else:
        map_strided(loop, inputs, arity, out, False)


cdef struct Mapping:
    Loop loop
    int count, ndim, parts  # `count` is of the inputs and the output.
    char* data[4]
    int itemsizes[4]
    npy_intp dims[MAX_RANK + 1]  # From the innermost axis on
    npy_intp strides[MAX_RANK + 1][4]


cdef void map_strided(
    Loop loop, View** inputs, int arity, View* out, bint is_shared
) noexcept nogil:
    """With `is_shared`, the threads each take a stretch of the outermost axis."""
    cdef Mapping mapping
    cdef npy_intp* dims = mapping.dims
    cdef npy_intp[4]* strides = mapping.strides
    cdef int ndim = 0, axis, own, at
    cdef bint merges
    cdef View* view
    # From the last axis to the first, merging those that every view goes through in one stride
    for axis in range(out.ndim - 1, -1, -1):
        if out.dims[axis] == 1:
            continue
        merges = ndim > 0
        for at in range(arity + 1):
            view = inputs[at] if at < arity else out
            own = axis - out.ndim + view.ndim
            strides[ndim][at] = view.strides[own] if own >= 0 and view.dims[own] != 1 else 0
            merges = merges and strides[ndim][at] == strides[ndim - 1][at] * dims[ndim - 1]
        if merges:
            dims[ndim - 1] *= out.dims[axis]
        else:
            dims[ndim] = out.dims[axis]
            ndim += 1
    for at in range(arity + 1):
        view = inputs[at] if at < arity else out
        mapping.data[at], mapping.itemsizes[at] = view.data, view.itemsize
        if ndim == 0:
            strides[0][at] = out.itemsize
    if ndim == 0:
        dims[0], ndim = 1, 1
    # A call of the loop costs as much as a dozen elements, so it goes along the longer axis.
    # But NumPy 2.4's loops for `isnan`, `negative` and others of one operand are wrong if the
    # output is strided.
    cdef bint takes_strides = arity > 1 or loop.function == copy_elements
    if takes_strides and ndim > 1 and dims[0] < 4 and dims[1] > 4 * dims[0]:
        dims[0], dims[1] = dims[1], dims[0]
        for at in range(arity + 1):
            strides[0][at], strides[1][at] = strides[1][at], strides[0][at]
    mapping.loop, mapping.count, mapping.ndim = loop, arity + 1, ndim
    if is_shared:
        mapping.parts = parts_for(dims[ndim - 1], out.size)
        run_parts(map_part, &mapping, mapping.parts)
    else:
        map_axes(&mapping, mapping.data, ndim - 1, dims[ndim - 1])


cdef void map_part(void* context, int part, int worker) noexcept nogil:
    cdef Mapping* mapping = <Mapping*>context
    cdef char* data[4]
    cdef int at, axis = mapping.ndim - 1
    cdef npy_intp length = mapping.dims[axis], start = length * part // mapping.parts
    for at in range(mapping.count):
        data[at] = mapping.data[at] + start * mapping.strides[axis][at]
    map_axes(mapping, data, axis, length * (part + 1) // mapping.parts - start)


cdef void map_axes(Mapping* mapping, char** starts, int axis, npy_intp length) noexcept nogil:
    cdef char* data[4]
    cdef npy_intp row
    cdef int at
    cdef Loop loop = mapping.loop
    if axis == 0:
        loop.function(starts, &length, mapping.strides[0], loop.data)
        return
    if axis == 1 and length >= 32 and map_repeated_rows(mapping, starts, length):
        return
    for row in range(length):
        for at in range(mapping.count):
            data[at] = starts[at] + row * mapping.strides[axis][at]
        if axis == 1:
            loop.function(data, mapping.dims, mapping.strides[0], loop.data)
        else:
            map_axes(mapping, data, axis - 1, mapping.dims[axis - 1])


cdef bint map_repeated_rows(Mapping* mapping, char** starts, npy_intp rows) noexcept nogil:
    """For short rows and one input that is the same for each, as a bias is. Otherwise gives False.

    With that input repeated, one call of the loop serves many rows.
    """
    cdef double tile[TILE_DOUBLES]  # Doubles, so that it is aligned for any dtype
    cdef char* data[4]
    cdef npy_intp* across = mapping.strides[0]
    cdef npy_intp* down = mapping.strides[1]
    cdef npy_intp width = mapping.dims[0], row, size
    cdef int at, repeated = -1
    for at in range(mapping.count):
        if down[at] != across[at] * width:
            if repeated >= 0 or down[at] or across[at] != mapping.itemsizes[at]:
                return False
            repeated = at
    cdef npy_intp row_bytes = width * across[repeated] if repeated >= 0 else TILE_BYTES
    cdef npy_intp copies = min(TILE_BYTES // row_bytes, rows // 8)
    if copies < 4:
        return False
    for row in range(copies):
        memcpy(<char*>tile + row * row_bytes, starts[repeated], row_bytes)
    row = 0
    while row < rows:
        for at in range(mapping.count):
            data[at] = <char*>tile if at == repeated else starts[at] + row * down[at]
        size = min(copies, rows - row) * width
        mapping.loop.function(data, &size, across, mapping.loop.data)
        row += copies
    return True
