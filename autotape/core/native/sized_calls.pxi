# The calls that have a native kernel. Each is its kernel, its operands' specs and a few sizes, so a
# program whose shapes keep changing can find or make one without Python.
#
# The table is chained through the calls and does not own them. A ring keeps the newest alive.

cdef enum:
    SIZED_BUCKETS = 1 << 15
    KEPT_SIZED_CALLS = 8192

cdef PyObject* sized_buckets[SIZED_BUCKETS]
cdef list kept_sized_calls = [None] * KEPT_SIZED_CALLS


cdef inline PyObject** bucket_of(uint64_t code) noexcept:
    return sized_buckets + (code >> 40) % SIZED_BUCKETS


cdef void forget_sized_call(PyObject* call) noexcept:
    cdef PyObject** link = bucket_of((<CallFields>call).sized_hash)
    while link[0] != call:
        link = &(<CallFields>link[0]).next_sized
    link[0] = (<CallFields>call).next_sized


cdef CallFields sized_call(Kernel kernel, PyObject** specs, int arity, Sizes* sizes):
    """The kernel's call on specs of its family. None if Python must accept or refuse the sizes."""
    cdef uint64_t code = mixed(0, <uintptr_t><PyObject*>kernel)
    cdef int at
    for at in range(arity):
        code = mixed(code, <uintptr_t>specs[at])
    if kernel.takes_shape or kernel.takes_box:
        code = shape_hash(code, sizes.shape.dims, sizes.shape.ndim)
    if kernel.takes_box:
        code = shape_hash(code, <npy_intp*>sizes.spans, 3 * (<SpecFields>specs[0]).ndim)
    cdef PyObject* known = bucket_of(code)[0]
    while known != NULL:
        if (<CallFields>known).sized_hash == code and reference_count(known):
            if is_call_on(<CallFields>known, kernel, specs, arity, sizes):
                return <CallFields>known
        known = (<CallFields>known).next_sized
    cdef CallFields call = new_sized_call(
        kernel, tuple([<object>specs[at] for at in range(arity)]), sizes
    )
    if call is not None:
        call.sized_hash, call.next_sized = code, bucket_of(code)[0]
        bucket_of(code)[0] = <PyObject*>call
        kept_sized_calls[call.serial % KEPT_SIZED_CALLS] = call
    return call


cdef inline bint is_call_on(
    CallFields call, Kernel kernel, PyObject** specs, int arity, Sizes* sizes
) noexcept:
    cdef int at
    if call.kernel is not kernel or len(call.inputs) != arity:
        return False
    for at in range(arity):
        if PyTuple_GET_ITEM(call.inputs, at) != specs[at]:
            return False
    if kernel.takes_box:
        if memcmp(call.spans, sizes.spans, (<SpecFields>specs[0]).ndim * sizeof(Span)):
            return False
        return has_shape(boxed_spec(call), &sizes.shape)
    return not kernel.takes_shape or has_shape(<SpecFields>call.outputs[0], &sizes.shape)


cdef inline SpecFields boxed_spec(CallFields call):
    """Of the values that a call reads from its box, or writes into it."""
    return <SpecFields>(call.outputs[0] if call.kernel.kind == SLICE else call.inputs[1])


cdef CallFields new_sized_call(Kernel kernel, tuple specs, Sizes* sizes):
    cdef SpecFields spec = result_spec(kernel, specs, sizes)
    cdef int ndim
    if spec is None or not spec.is_plain:
        return None
    cdef CallFields model = kernel.model, call = <CallFields>new_instance(lent.call_type, ())
    call.op, call.attrs, call.settings, call.kernel = model.op, model.attrs, model.settings, kernel
    call.inputs, call.outputs, call.axes, call.padding = specs, (spec,), (), ()
    call.effects, call.weight, call.is_inert = model.effects, model.weight, model.is_inert
    call.is_loggable, call.reads_every_flag = model.is_loggable, model.reads_every_flag
    if kernel.takes_shape:
        call.attrs = (<dict>model.attrs).copy()
        call.attrs[SHAPE] = spec.shape
    elif kernel.takes_box:
        ndim = (<SpecFields>specs[0]).ndim
        call.spans = <Span*>allocate_zeros(ndim * sizeof(Span))
        memcpy(call.spans, sizes.spans, ndim * sizeof(Span))
        call.attrs = {BOX: new_box(type(model.attrs[BOX]), sizes, ndim, boxed_spec(call).shape)}
    hide_from_gc(call)
    hide_from_gc(call.attrs)
    hide_from_gc(call.outputs)
    if specs:
        hide_from_gc(specs)
    return call


cdef object new_tuple = tuple.__new__


cdef object new_box(box_type, Sizes* sizes, int ndim, tuple shape):
    cdef Span* spans = sizes.spans
    corner = [
        None if spans[at].corner == MOVING else <object>spans[at].corner for at in range(ndim)
    ]
    counts, steps = [spans[at].count for at in range(ndim)], [spans[at].step for at in range(ndim)]
    box = new_tuple(box_type, (tuple(corner), tuple(counts), tuple(steps), shape))
    for part in box:
        if part:
            hide_from_gc(part)
    hide_from_gc(box)
    return box


cdef CallFields sized_like(Kernel kernel, tuple specs, dict attrs):
    """`sized_call`, for sizes that are given as attributes."""
    cdef Sizes sizes
    sizes.shape.ndim = 0
    if kernel.takes_shape:
        if attrs is None or not read_shape(&sizes.shape, attrs.get(SHAPE)):
            return None
    elif kernel.takes_box and not read_box(&sizes, attrs[BOX], (<SpecFields>specs[0]).ndim):
        return None
    return sized_call(kernel, items_of(specs), len(specs), &sizes)


cdef extern from "Python.h":
    PyObject** items_of "PySequence_Fast_ITEMS"(object)


cdef bint read_box(Sizes* sizes, box, int ndim) except -1:
    cdef int axis
    corner, counts, steps, shape = box
    if not len(corner) == len(counts) == len(steps) == ndim:
        return False
    for axis in range(ndim):
        low = corner[axis]
        sizes.spans[axis].corner = MOVING if low is None else max(0, PyNumber_AsSsize_t(low, NULL))
        sizes.spans[axis].count = PyNumber_AsSsize_t(counts[axis], NULL)
        sizes.spans[axis].step = PyNumber_AsSsize_t(steps[axis], NULL)
    return read_shape(&sizes.shape, shape)
