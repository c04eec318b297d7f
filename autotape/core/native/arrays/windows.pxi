# Reads and writes what a view covers, as a box of its storage's tensor. `windows.py` does the same,
# and also finds the windows that are boxes only of a reshaped tensor, or of none.

cdef enum:
    MAX_MARGIN = 8  # A box that leaves out no more rows is taken for a stencil's, and is fixed.

cdef struct Window:
    Sizes sizes  # The shape is the view's, with its axes in `order`.
    int offset_count
    npy_intp offsets[MAX_RANK]  # Of the spans that are MOVING
    int order[MAX_RANK]
    bint is_reordered, is_whole


cdef bint find_window(
    Window* window, SpecFields frame, cnp.ndarray view, cnp.ndarray memory
) noexcept:
    cdef npy_intp low[MAX_RANK]
    cdef int along[MAX_RANK]  # The view's axis for each of the frame's, or -1
    cdef npy_intp offset = cnp.PyArray_BYTES(view) - cnp.PyArray_BYTES(memory), last, stride
    cdef Span* spans = window.sizes.spans
    cdef int axis, own
    if view.ndim > MAX_RANK or cnp.PyArray_TYPE(view) != cnp.PyArray_TYPE(memory):
        return False
    if offset % frame.element.itemsize or not cnp.PyArray_ISNOTSWAPPED(view):
        return False
    for axis in range(frame.ndim):
        low[axis], offset = offset // frame.strides[axis], offset % frame.strides[axis]
        along[axis], spans[axis].count, spans[axis].step = -1, 1, 1
    for own in range(view.ndim):
        window.order[own], stride = own, view.strides[own]
        if view.shape[own] == 1:
            continue
        if view.shape[own] == 0 or stride == 0:
            return False
        for axis in range(frame.ndim):
            if along[axis] < 0 and stride % frame.strides[axis] == 0:
                last = low[axis] + (view.shape[own] - 1) * (stride // frame.strides[axis])
                if 0 <= last < frame.dims[axis]:
                    along[axis], low[axis] = own, min(low[axis], last)
                    spans[axis].count = view.shape[own]
                    spans[axis].step = stride // frame.strides[axis]
                    break
        else:
            return False
    window.is_reordered, window.is_whole, window.offset_count, own = False, True, 0, 0
    for axis in range(frame.ndim):
        if along[axis] >= 0:
            while view.shape[own] == 1:
                own += 1
            window.order[own] = along[axis]
            window.is_reordered |= own != along[axis]
            own += 1
        place_span(window, spans + axis, low[axis], frame.dims[axis])
    window.sizes.shape.ndim = view.ndim
    for own in range(view.ndim):
        window.sizes.shape.dims[own] = view.shape[window.order[own]]
    return True


cdef inline void place_span(Window* window, Span* span, npy_intp low, npy_intp size) noexcept:
    window.is_whole = window.is_whole and span.count == size and span.step == 1
    if span.count == size or 1 < span.count and size - span.count <= min(MAX_MARGIN, span.count):
        span.corner = low
    else:
        span.corner, window.offsets[window.offset_count] = MOVING, low
        window.offset_count += 1


cdef bint locate(Window* window, SpecFields frame, ArrayFields array, cnp.ndarray view) except -1:
    cdef cnp.ndarray memory = <cnp.ndarray?>array.storage._memory
    if cnp.PyArray_IS_C_CONTIGUOUS(view) and cnp.PyArray_SIZE(view) == frame.count:
        if view.descr is memory.descr and view.ndim <= MAX_RANK:
            window.is_whole, window.is_reordered = True, False
            window.sizes.shape = shape_of(view.shape, view.ndim)
            return True
    return find_window(window, frame, view, memory)


cdef tuple BOX_OPS = ("slice", "slice_add", "slice_set")  # By a kernel's kind, from SLICE on


cdef CallFields box_call(int kind, int* operands, int arity, Sizes* sizes, Flags flags):
    cdef PyObject* specs[MAX_RANK + 2]
    cdef int at
    for at in range(arity):
        specs[at] = spec_in(step_at(operands[at]))
    cdef SpecFields frame = <SpecFields>specs[0]
    cdef CallFields call
    # The kernel's family, as one int, which is quicker to make and to hash than a tuple
    family = (
        frame.element.number << 17 | frame.ndim << 13 | sizes.shape.ndim << 9 | arity << 5 | kind
    )
    kernel = flags.kernels.get(family)
    if kernel is not None and (call := sized_call(<Kernel>kernel, specs, arity, sizes)) is not None:
        return call
    attrs = {BOX: new_box(lent.box_type, sizes, frame.ndim, shape_tuple(&sizes.shape))}
    call = call_on(lent.array_ops[BOX_OPS[kind - SLICE]], operands, arity, attrs, flags)
    if call.kernel is not None:
        flags.kernels[family] = call.kernel
    return call


cdef int apply_to_box(
    ThreadFields state, int kind, int whole, int values, Window* window, Flags flags
) except 0:
    cdef int operands[MAX_RANK + 2]
    cdef int first = 1 if kind == SLICE else 2, count = 0
    operands[0], operands[1] = whole, values
    try:
        while count < window.offset_count:
            operands[first + count] = int_slot(window.offsets[count], flags)
            count += 1
        call = box_call(kind, operands, first + count, &window.sizes, flags)
        return applied(state, call, operands, first + count)
    finally:
        let_all_go(operands + first, count)


cdef int reshape_to(ThreadFields state, int* slot, Shape* shape, Flags flags) except -1:
    if not has_shape(<SpecFields>spec_in(step_at(slot[0])), shape):
        replace_by(state, "reshape", slot, {SHAPE: shape_tuple(shape)}, flags)
    return 0


cdef int read_nothing(
    ArrayFields array, cnp.ndarray view, ThreadFields state, Flags flags
) except -1:
    """It is an op all the same, so that what depends on it gets zeros for a gradient, not None."""
    if tensor_slot(array) == 0:
        return new_copy_slot(view)
    cdef int slot = whole_slot(array, state, flags)
    cdef SpecFields frame = <SpecFields>spec_in(step_at(slot)) if slot else None
    try:
        if frame is None or frame.ndim == 0 or frame.dtype is not view.descr:
            let_all_go(&slot, 1)
        else:
            parts = (0,) * frame.ndim, (0,) * frame.ndim, (1,) * frame.ndim, (<object>view).shape
            replace_by(state, "slice", &slot, {BOX: new_tuple(lent.box_type, parts)}, flags)
    except BaseException:
        let_all_go(&slot, 1)
        raise
    return slot


cdef int read_view(ArrayFields array, ThreadFields state, Flags flags) except -1:
    """`Buffer.read`: a held slot, or 0."""
    cdef StorageFields storage = array.storage
    cdef cnp.ndarray view = view_of(array)
    cdef Window window
    cdef int at, whole
    if cnp.PyArray_SIZE(view) == 0:
        return read_nothing(array, view, state, flags)
    if storage.tensor is None and not storage.is_zero:
        # Small views are copied until one tensor of everything, which all share, is cheaper.
        storage._bytes_read += cnp.PyArray_NBYTES(view)
        if MAX_SHARED_RATIO * storage._bytes_read < storage._memory.nbytes:
            return new_copy_slot(view)
    cdef int slot = whole_slot(array, state, flags)
    try:
        if slot == 0 or not locate(&window, <SpecFields>spec_in(step_at(slot)), array, view):
            let_all_go(&slot, 1)
            return 0
        if window.is_whole:
            reshape_to(state, &slot, &window.sizes.shape, flags)
        else:
            whole, slot = slot, apply_to_box(state, SLICE, slot, 0, &window, flags)
            let_go(whole)
        if window.is_reordered:
            axes = [0] * view.ndim
            for at in range(view.ndim):
                axes[window.order[at]] = at
            replace_by(state, "transpose", &slot, {"axes": tuple(axes)}, flags)
    except BaseException:
        let_all_go(&slot, 1)
        raise
    return slot


cdef bint store(
    ArrayFields array, cnp.ndarray view, int values, bint adding, ThreadFields state, Flags flags
) except -1:
    """`conversion.store`, into a view of the array's storage, or with None into all of it."""
    cdef Window window
    cdef int held[2]  # The storage's tensor, and the values
    cdef int at, result
    cdef SpecFields frame, given = <SpecFields>spec_in(step_at(values))
    if is_foreign(array):
        return False
    if given.is_empty:
        return view is not None and given.shape == (<object>view).shape
    held[0], held[1] = whole_slot(array, state, flags), values
    hold(values)
    try:
        frame = <SpecFields>spec_in(step_at(held[0])) if held[0] else None
        if frame is None or frame.element is not given.element:
            return False
        if view is None:
            if array.storage is not None and array.storage.shape != frame.shape:
                return False
            window.is_whole, window.is_reordered = True, False
            window.sizes.shape = shape_of(frame.dims, frame.ndim)
        elif not locate(&window, frame, array, view):
            return False
        shape = window.sizes.shape if view is None else shape_of(view.shape, view.ndim)
        if not broadcast_slot(state, held + 1, &shape, flags):
            return False
        if window.is_reordered:
            axes = tuple([window.order[at] for at in range(shape.ndim)])
            replace_by(state, "transpose", held + 1, {"axes": axes}, flags)
        if not window.is_whole:
            kind = SLICE_ADD if adding else SLICE_SET
            result = apply_to_box(state, kind, held[0], held[1], &window, flags)
        else:
            shape = shape_of(frame.dims, frame.ndim)
            reshape_to(state, held + 1, &shape, flags)
            if adding:
                result = applied(state, call_on(lent.add, held, 2, None, flags), held, 2)
            else:  # With one identity, watching one of two arrays would watch both.
                replace_by(state, "identity", held + 1, None, flags)
                result, held[1] = held[1], 0
        replace_values(array, result)
    finally:
        let_all_go(held, 2)
    return True


cdef bint broadcast_slot(ThreadFields state, int* slot, Shape* shape, Flags flags) except -1:
    cdef SpecFields spec = <SpecFields>spec_in(step_at(slot[0]))
    cdef Shape both = shape[0]
    if has_shape(spec, shape):
        return True
    if not broadcast_with(&both, spec, 0) or not are_same_shapes(&both, shape):
        return False
    replace_by(state, "broadcast", slot, {SHAPE: shape_tuple(shape)}, flags)
    return True
