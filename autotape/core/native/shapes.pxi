# The shape of a native kernel's result. The op's own shape rule has accepted the first call of the
# family, and given the dtype. These only carry that over to other sizes, and leave errors to it.


cdef SpecFields result_spec(Kernel kernel, tuple specs, Sizes* sizes):
    cdef Shape shape
    cdef int kind = kernel.kind, axis
    cdef bint is_valid
    cdef SpecFields first = specs[0] if specs else None
    shape.ndim = 0
    if kind == ELEMENTWISE:
        is_valid = True
        for spec in specs:
            is_valid = is_valid and broadcast_with(&shape, <SpecFields>spec, 0)
    elif kind == REDUCTION:
        is_valid = reduced_shape(&shape, kernel, first)
    elif kind == PRODUCT:
        is_valid = product_shape(&shape, first, specs[1])
    elif kind == SAME:
        is_valid = broadcast_with(&shape, first, 0)
    elif kind >= SOLUTION:
        is_valid = first.dims[0] == first.dims[1] == (<SpecFields>specs[kind == SOLUTION]).dims[0]
        if kind != DETERMINANT:
            broadcast_with(&shape, specs[kind == SOLUTION], 0)
    elif kind == TRANSPOSE:
        shape.ndim, is_valid = first.ndim, True
        for axis in range(first.ndim):
            shape.dims[axis] = first.dims[kernel.axes[axis]]
    elif kind == CONCAT or kind == STACK:
        is_valid = joined_shape(&shape, kernel, specs)
    elif GATHER <= kind <= SCATTER_SET:
        is_valid = gathered_shape(&shape, first, specs[1 + (kind != GATHER) :])
    elif kind == SLICE or kind == SLICE_ADD or kind == SLICE_SET:
        shape = sizes.shape
        is_valid = box_fits(sizes, first, len(specs) - 1 - (kind != SLICE))
    else:
        shape, is_valid = sizes.shape, True
        if kind == RESHAPE:
            is_valid = element_count(&shape) == first.count
        elif kind == BROADCAST:
            is_valid = broadcast_with(&shape, first, 0) and are_same_shapes(&shape, &sizes.shape)
    if not is_valid:
        return None
    if writes_in_place(kind):
        if not has_shape(specs[1], &shape):
            return None
        shape = shape_of(first.dims, first.ndim)
    if first is not None and first.element is kernel.element and not first.host_scalar:
        if has_shape(first, &shape):
            return first
    return spec_with(&shape, kernel.element)


cdef enum:
    RECENT_SPECS = 1024

cdef list recent_specs = [None] * RECENT_SPECS
cdef Py_ssize_t recent_specs_stamp = 0


cdef inline uint64_t shape_hash(uint64_t state, npy_intp* dims, int ndim) noexcept:
    cdef int axis
    for axis in range(ndim):
        state = mixed(state, dims[axis])
    return state


cdef SpecFields spec_with(Shape* shape, ElementInfo element):
    """`spec_on_host`, which makes no tuple for a shape that came lately."""
    global recent_specs, recent_specs_stamp
    if recent_specs_stamp != lent.specs.stamp:
        recent_specs, recent_specs_stamp = [None] * RECENT_SPECS, lent.specs.stamp
    cdef uint64_t code = shape_hash(mixed(0, element.number), shape.dims, shape.ndim)
    cdef Py_ssize_t place = (code >> 40) % RECENT_SPECS
    cdef SpecFields spec = <SpecFields>recent_specs[place]
    if spec is None or spec.element is not element or not has_shape(spec, shape):
        spec = spec_on_host(shape_tuple(shape), element)
        if spec.is_plain:
            recent_specs[place] = spec
    return spec


cdef inline Shape shape_of(npy_intp* dims, int ndim) noexcept:
    cdef Shape shape
    cdef int axis
    shape.ndim = ndim
    for axis in range(ndim):
        shape.dims[axis] = dims[axis]
    return shape


cdef inline bint are_same_shapes(Shape* a, Shape* b) noexcept:
    return a.ndim == b.ndim and memcmp(a.dims, b.dims, a.ndim * sizeof(npy_intp)) == 0


cdef tuple shape_tuple(Shape* shape):
    return tuple([shape.dims[axis] for axis in range(shape.ndim)])


cdef bint has_shape(SpecFields spec, Shape* shape) noexcept:
    cdef int axis
    for axis in range(shape.ndim if spec.ndim == shape.ndim else 0):
        if spec.dims[axis] != shape.dims[axis]:
            return False
    return spec.ndim == shape.ndim


cdef double element_count(Shape* shape) noexcept:
    cdef double count = 1  # It cannot overflow, and is exact for any size that a spec can have.
    cdef int axis
    for axis in range(shape.ndim):
        count *= shape.dims[axis]
    return count


cdef inline bint add_axis(Shape* shape, npy_intp size) noexcept:
    if shape.ndim == MAX_RANK:
        return False
    shape.dims[shape.ndim] = size
    shape.ndim += 1
    return True


cdef bint read_shape(Shape* shape, sizes) except -1:
    if type(sizes) is not tuple:
        return False
    for size in <tuple>sizes:
        if type(size) is not int or as_size(size) == 0 or not add_axis(shape, as_size(size)):
            return False
    return True


cdef inline bint broadcast_with(Shape* shape, SpecFields spec, int left_out) noexcept:
    """Widens `shape` by a spec's, without that many of its last axes."""
    return broadcast_dims(shape, spec.dims, max(0, spec.ndim - left_out))


cdef bint broadcast_dims(Shape* shape, npy_intp* dims, int ndim) noexcept nogil:
    cdef int axis, extra = ndim - shape.ndim
    cdef npy_intp* own
    if extra > 0:
        for axis in range(ndim - 1, -1, -1):
            shape.dims[axis] = shape.dims[axis - extra] if axis >= extra else 1
        shape.ndim = ndim
    own = shape.dims + shape.ndim - ndim
    for axis in range(ndim):
        if own[axis] == 1:
            own[axis] = dims[axis]
        elif dims[axis] != 1 and dims[axis] != own[axis]:
            return False
    return True


cdef bint reduced_shape(Shape* shape, Kernel kernel, SpecFields x) noexcept:
    cdef int axis, reduced = 0
    for axis in range(kernel.axis_count):
        reduced |= 1 << kernel.axes[axis]
    for axis in range(x.ndim):
        if not reduced >> axis & 1:
            add_axis(shape, x.dims[axis])
        elif kernel.keeps_axes:
            add_axis(shape, 1)
    return True


cdef bint product_shape(Shape* shape, SpecFields x, SpecFields y) noexcept:
    if x.ndim == 0 or y.ndim == 0 or x.dims[x.ndim - 1] != y.dims[max(0, y.ndim - 2)]:
        return False
    if not (broadcast_with(shape, x, 2) and broadcast_with(shape, y, 2)):
        return False
    if x.ndim > 1:
        add_axis(shape, x.dims[x.ndim - 2])
    if y.ndim > 1:
        add_axis(shape, y.dims[y.ndim - 1])
    return True


cdef bint joined_shape(Shape* shape, Kernel kernel, tuple specs) except -1:
    cdef SpecFields first = specs[0], part
    cdef bint stacks = kernel.kind == STACK
    cdef npy_intp length = 0
    cdef int axis
    if not 0 <= kernel.axis < first.ndim + stacks <= MAX_RANK:
        return False
    for part in specs:
        if part.ndim != first.ndim:
            return False
        for axis in range(first.ndim):
            if part.dims[axis] != first.dims[axis] and (stacks or axis != kernel.axis):
                return False
        length += 1 if stacks else part.dims[kernel.axis]
    for axis in range(first.ndim + stacks):
        if axis == kernel.axis:
            add_axis(shape, length)
        else:
            add_axis(shape, first.dims[axis - (stacks and axis > kernel.axis)])
    return True


cdef bint gathered_shape(Shape* shape, SpecFields x, tuple indices) except -1:
    cdef int axis
    if not 0 < len(indices) <= min(x.ndim, MAX_OPERANDS):
        return False
    broadcast_with(shape, indices[0], 0)
    if not all([has_shape(index, shape) for index in indices]):
        return False
    return all([add_axis(shape, x.dims[axis]) for axis in range(len(indices), x.ndim)])


cdef bint box_fits(Sizes* sizes, SpecFields x, int offsets) noexcept:
    cdef int axis
    cdef double count = 1
    cdef Span* span
    for axis in range(x.ndim):
        span = sizes.spans + axis
        if span.count < 1 or not 0 < abs(span.step) <= x.dims[axis]:
            return False
        if <double>(span.count - 1) * abs(span.step) >= x.dims[axis]:
            return False
        count *= span.count
        offsets -= span.corner == MOVING
    return offsets == 0 and element_count(&sizes.shape) == count
