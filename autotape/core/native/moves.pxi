# Kernels that move elements: reshaping, joining, slicing, gathering and scattering.

cdef enum:
    MAX_COPIED_BYTES = 1024  # Copying less than this is quicker than making a NumPy view.
    MAX_SHARED_RATIO = 2


cdef bint run_move(CallFields call, int* operands, Result* result) except -1:
    cdef int kind = call.kernel.kind
    cdef SpecFields spec = <SpecFields>call.outputs[0]
    cdef View out, constant
    if kind == SAME and len(call.inputs) == 3 and not is_within_bounds(operands):
        return False  # The NumPy form raises the error.
    if kind == SAME and not (<SpecFields>step_at(operands[0]).what).host_scalar:
        share(step_at(operands[0]), spec, result)
    elif kind == FILL:
        lay_over(&out, spec, allocate_result(result, spec))
        borrow(&constant, &out)
        constant.data, constant.ndim, constant.size = <char*>call.kernel.instructions.constant, 0, 1
        copy_view(&constant, &out)
    elif kind == CONCAT or kind == STACK:
        join(call, operands, result)
    elif kind == SLICE or kind == SLICE_ADD or kind == SLICE_SET:
        run_slice(call, operands, result)
    elif GATHER <= kind <= SCATTER_SET:
        return run_indexed(call, operands, result)
    else:
        rearrange(call.kernel, operands[0], spec, result)
    return True


cdef int rearrange(Kernel kernel, int slot, SpecFields spec, Result* result) except -1:
    """A reshape, transpose or broadcast: the same memory with other strides, unless it is small."""
    cdef Step* operand = step_at(slot)
    cdef View x, seen, out
    cdef int axis, own
    cdef bint keeps_order = kernel.kind == RESHAPE or kernel.kind == SAME
    if keeps_order and operand.state == BLOCK and operand.uses == 1:
        take_over(operand, result)
        return 0
    open_view(&x, slot)
    try:
        borrow(&seen, &x)
        if keeps_order and not x.is_contiguous:
            lay_over(&out, <SpecFields>operand.what, allocate_result(result, spec))
            copy_view(&x, &out)
            return 0
        lay_out_densely(&seen, spec.dims, spec.ndim)
        for axis in range(0 if keeps_order else spec.ndim):
            own = kernel.axes[axis] if kernel.kind == TRANSPOSE else axis - spec.ndim + x.ndim
            seen.strides[axis] = x.strides[own] if own >= 0 and x.dims[own] != 1 else 0
            seen.is_contiguous = False
        if spec.byte_count <= MAX_COPIED_BYTES or x.array == NULL and operand.state == OBJECT:
            lay_over(&out, spec, allocate_result(result, spec))
            copy_view(&seen, &out)
        else:
            base = <object>x.array if x.array != NULL else value_object(operand)
            data = cnp.PyArray_BYTES(<cnp.ndarray>base)
            writable = cnp.PyArray_ISWRITEABLE(<cnp.ndarray>base)
            give_object(result, array_over(data, spec, seen.strides, base, writable))
    finally:
        close_view(&x)
    return 0


cdef int join(CallFields call, int* operands, Result* result) except -1:
    cdef SpecFields spec = <SpecFields>call.outputs[0]
    cdef int axis = call.kernel.axis, at, own
    cdef bint stacks = call.kernel.kind == STACK
    cdef View part, place
    cdef char* data = allocate_result(result, spec)
    for at in range(len(call.inputs)):
        open_view(&part, operands[at])
        borrow(&place, &part)
        place.data, place.is_contiguous = data, axis == 0
        for own in range(part.ndim):
            place.strides[own] = spec.strides[own + (stacks and own >= axis)]
        copy_view(&part, &place)
        data += spec.strides[axis] * (1 if stacks else part.dims[axis])
        close_view(&part)
    return 0


cdef inline int64_t index_at(View* indices, npy_intp position) noexcept:
    if indices.itemsize == 4:
        return (<int32_t*>indices.data)[position]
    return (<int64_t*>indices.data)[position]


cdef bint is_within_bounds(int* operands) except -1:
    """For `InRange`, whose operands are indices, the lowest that is valid, and the size."""
    cdef View views[3]
    cdef npy_intp position
    cdef int64_t low, high
    open_views(views, operands, 3)
    try:
        make_contiguous(views)
        low, high = index_at(views + 1, 0), index_at(views + 2, 0)
        for position in range(views[0].size):
            if not low <= index_at(views, position) < high:
                return False
    finally:
        close_views(views, 3)
    return True


cdef char* writable_copy(int slot, SpecFields spec, Result* result) except NULL:
    """The result begins as this operand, in the operand's own memory if nothing else sees that."""
    cdef View x, out
    cdef Step* step = step_at(slot)
    if can_be_overwritten(step) and (step.state == BLOCK or fits(step.value.object, spec)):
        return take_over(step, result)
    open_view(&x, slot)
    try:
        lay_over(&out, spec, allocate_result(result, spec))
        copy_view(&x, &out)
    finally:
        close_view(&x)
    return out.data


cdef int narrow_to_box(View* region, View* x, Span* spans, int* offsets) except -1:
    """Makes `region` the box in `x`. As in XLA, a box that sticks out is moved until it fits."""
    cdef View offset
    cdef npy_intp low, count, step, extent
    cdef int axis
    borrow(region, x)
    region.size, region.is_contiguous = 1, False
    for axis in range(x.ndim):
        count, step = spans[axis].count, spans[axis].step
        extent = (count - 1) * abs(step) + 1
        if (low := spans[axis].corner) == MOVING:
            open_view(&offset, offsets[0])
            low = index_at(&offset, 0)
            close_view(&offset)
            offsets += 1
        low = max(0, min(low, x.dims[axis] - extent))
        region.data += (low if step > 0 else low + extent - 1) * x.strides[axis]
        region.dims[axis], region.strides[axis] = count, step * x.strides[axis]
        region.size *= count
    return 0


cdef bint take_shape(View* region, SpecFields spec) noexcept:
    """Gives a region the spec's shape, if the two differ only by axes of size 1."""
    cdef npy_intp strides[MAX_RANK]
    cdef int axis, own = 0
    for axis in range(spec.ndim):
        strides[axis] = 0
        if spec.dims[axis] != 1:
            while own < region.ndim and region.dims[own] == 1:
                own += 1
            if own == region.ndim or region.dims[own] != spec.dims[axis]:
                return False
            strides[axis] = region.strides[own]
            own += 1
    region.ndim = spec.ndim
    for axis in range(spec.ndim):
        region.dims[axis], region.strides[axis] = spec.dims[axis], strides[axis]
    return True


cdef inline bint is_better_shared(SpecFields part, View* whole) noexcept:
    """While a view lives, a write copies the whole array. So only a large part is not copied."""
    return part.byte_count > MAX_COPIED_BYTES and MAX_SHARED_RATIO * part.count >= whole.size


cdef int share_region(
    View* region, View* whole, int slot, SpecFields spec, Result* result
) except -1:
    base = <object>whole.array if whole.array != NULL else value_object(step_at(slot))
    return give_object(result, array_over(region.data, spec, region.strides, base, False))


cdef int run_slice(CallFields call, int* operands, Result* result) except -1:
    cdef SpecFields spec = <SpecFields>call.outputs[0]
    cdef bint reads = call.kernel.kind == SLICE
    cdef View given, whole, region, dense
    cdef View* pair[2]
    open_view(&given, operands[0 if reads else 1])
    try:
        if reads:
            narrow_to_box(&region, &given, call.spans, operands + 1)
            if is_better_shared(spec, &given) and take_shape(&region, spec):
                return share_region(&region, &given, operands[0], spec, result)
            lay_over(&dense, spec, allocate_result(result, spec))
            lay_out_densely(&dense, region.dims, region.ndim)
            copy_view(&region, &dense)
            return 0
        # Nothing may raise once the operand has been taken over, so the region is found first.
        lay_over(&whole, spec, NULL)
        narrow_to_box(&region, &whole, call.spans, operands + 2)
        if not take_shape(&region, <SpecFields>call.inputs[1]):
            make_contiguous(&given)
            borrow(&dense, &given)
            lay_out_densely(&dense, region.dims, region.ndim)
        else:
            borrow(&dense, &given)
        region.data = writable_copy(operands[0], spec, result) + <uintptr_t>region.data
        if call.kernel.kind == SLICE_SET:
            copy_view(&dense, &region)
        else:
            pair[0], pair[1] = &region, &dense
            map_loop(call.kernel.instructions.loop, pair, 2, &region)
    finally:
        close_view(&given)
    return 0


cdef inline npy_intp row_at(View* indices, int count, npy_intp* dims, npy_intp position) noexcept:
    """The row that one entry of the indices addresses, or -1 if it is out of range."""
    cdef npy_intp row = 0
    cdef int64_t index
    cdef int axis
    for axis in range(count):
        index = index_at(indices + axis, position)
        if index < 0:
            index += dims[axis]
        if not 0 <= index < dims[axis]:
            return -1
        row = row * dims[axis] + index
    return row


cdef inline void copy_row(char* target, char* source, npy_intp size) noexcept:
    if size == 8:  # With a constant size it is one instruction, and no call.
        memcpy(target, source, 8)
    elif size == 16:
        memcpy(target, source, 16)
    elif size == 4:
        memcpy(target, source, 4)
    else:
        memcpy(target, source, size)


cdef bint run_indexed(CallFields call, int* operands, Result* result) except -1:
    """`views` are the array that is read, and then the indices."""
    cdef SpecFields x = <SpecFields>call.inputs[0], spec = <SpecFields>call.outputs[0]
    cdef bint gathers = call.kernel.kind == GATHER
    cdef int at, count = len(call.inputs) - (1 if gathers else 2)
    cdef View views[MAX_OPERANDS + 1]
    cdef npy_intp position, row, row_bytes = x.strides[count - 1]
    cdef npy_intp row_size = row_bytes // x.element.itemsize
    cdef npy_intp steps[3]
    cdef char* data[3]
    cdef char* out
    cdef double* terms
    cdef int doubles = 0  # In a row, if they are so few that a call of the loop would take longer
    if row_bytes <= 32 and x.element.type_number in (cnp.NPY_DOUBLE, cnp.NPY_CDOUBLE):
        doubles = row_bytes // 8
    open_views(views, operands + (not gathers), count + 1)
    try:
        for at in range(count + 1):
            make_contiguous(views + at)
        out = allocate_result(result, spec) if gathers else writable_copy(operands[0], spec, result)
        steps[0] = steps[1] = steps[2] = x.element.itemsize
        for position in range(views[1].size):
            row = row_at(views + 1, count, x.dims, position)
            if gathers:
                if row < 0:
                    return False  # The NumPy form knows what such an index reads.
                copy_row(out + position * row_bytes, views[0].data + row * row_bytes, row_bytes)
            elif row >= 0 and call.kernel.kind == SCATTER_SET:
                copy_row(out + row * row_bytes, views[0].data + position * row_bytes, row_bytes)
            elif row >= 0 and doubles:
                terms = <double*>views[0].data + position * doubles
                for at in range(doubles):
                    (<double*>out)[row * doubles + at] += terms[at]
            elif row >= 0:
                data[0] = data[2] = out + row * row_bytes
                data[1] = views[0].data + position * row_bytes
                call.kernel.instructions.loop.function(
                    data, &row_size, steps, call.kernel.instructions.loop.data
                )
    finally:
        close_views(views, count + 1)
    return True
