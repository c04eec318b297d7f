# `a[index]` and `a[index] = values`. See `items.py`.

cdef enum IndexKind:
    ADVANCED, BASIC, INTEGERS


cdef inline IndexKind read_index(index, Shape* integers) noexcept:
    cdef PyObject* single = <PyObject*>index
    cdef PyObject** items = items_of(index) if type(index) is tuple else &single
    cdef Py_ssize_t at, count = PyTuple_GET_SIZE(index) if type(index) is tuple else 1
    cdef IndexKind kind = INTEGERS if 0 < count <= MAX_RANK else BASIC
    cdef int overflow = 0
    cdef npy_intp value = 0
    integers.ndim = count
    for at in range(count):
        if type(<object>items[at]) is int:
            value = PyLong_AsLongLongAndOverflow(<object>items[at], &overflow)
        elif type(<object>items[at]) is INT64_SCALAR:
            value = int64_in(<object>items[at])
        elif (
            type(<object>items[at]) is slice
            or <object>items[at] is None
            or <object>items[at] is Ellipsis
        ):
            kind = BASIC
        elif isinstance(<object>items[at], cnp.integer):
            value = PyNumber_AsSsize_t(<object>items[at], NULL)
        else:
            return ADVANCED
        if overflow:
            kind = BASIC
        if kind == INTEGERS:
            integers.dims[at] = value
    return kind


cdef inline bint element_offset(
    Shape* index, int ndim, npy_intp* dims, npy_intp* strides, npy_intp* offset
) noexcept:
    """False unless the index names one element. It is left with no negative item."""
    cdef int axis
    if index.ndim != ndim:
        return False
    offset[0] = 0
    for axis in range(ndim):
        if index.dims[axis] < 0:
            index.dims[axis] += dims[axis]
        if not 0 <= index.dims[axis] < dims[axis]:
            return False
        offset[0] += index.dims[axis] * strides[axis]
    return True


cdef inline double* plain_element(cnp.ndarray values, Shape* index) noexcept:
    cdef npy_intp offset
    if values.descr is not FLOAT64 or not cnp.PyArray_ISALIGNED(values):
        return NULL
    if not element_offset(index, values.ndim, values.shape, values.strides, &offset):
        return NULL
    return <double*>(cnp.PyArray_BYTES(values) + offset)


cdef inline bint find_element(
    ArrayFields array, SpecFields frame, Shape* index, npy_intp* offset
) except -1:
    """Turns an index of the array into one of its storage's tensor."""
    cdef cnp.ndarray view
    cdef int axis
    if not frame.is_plain:
        return False
    if array.view is None:
        if array.storage is not None and array.storage.shape is not frame.shape:
            if array.storage.shape != frame.shape:
                return False
            array.storage.shape = frame.shape
        return element_offset(index, frame.ndim, frame.dims, frame.strides, offset)
    view = view_of(array)
    if view.descr is not frame.dtype or frame.ndim == 0:
        return False
    if not element_offset(index, view.ndim, view.shape, view.strides, offset):
        return False
    offset[0] += cnp.PyArray_BYTES(view) - cnp.PyArray_BYTES(<cnp.ndarray>array.memory)
    index.ndim = frame.ndim
    for axis in range(frame.ndim):
        index.dims[axis] = offset[0] // frame.strides[axis] % frame.dims[axis]
    return offset[0] % frame.element.itemsize == 0


cdef enum:
    RECENT_ELEMENT_CALLS = 128

cdef list recent_element_calls = [None] * RECENT_ELEMENT_CALLS


cdef inline CallFields element_call(int kind, int* operands, int arity, Flags flags):
    cdef PyObject* frame = spec_in(step_at(operands[0]))
    cdef Py_ssize_t place = (mixed(kind, <uintptr_t>frame) >> 40) % RECENT_ELEMENT_CALLS
    cdef CallFields call = <CallFields>recent_element_calls[place]
    cdef Sizes sizes
    cdef int axis
    if call is not None and <PyObject*>call.inputs[0] == frame and len(call.inputs) == arity:
        if call.settings is flags.settings:
            return call
    sizes.shape.ndim = 0
    for axis in range((<SpecFields>frame).ndim):
        sizes.spans[axis] = Span(MOVING, 1, 1)
    call = recent_element_calls[place] = box_call(kind, operands, arity, &sizes, flags)
    return call


cdef object get_item(ArrayFields array, index, ThreadFields state):
    cdef Shape integers
    cdef IndexKind kind = read_index(index, &integers)
    cdef double* element
    values = plain_values(array, state)
    if kind == ADVANCED:
        if (index := index_for_numpy(index, state)) is DECLINED:
            return DECLINED
        if read_index(index, &integers) != ADVANCED:  # It held an integer scalar of ours.
            return DECLINED
        return gather_rows(array, index, state) if values is DECLINED else of_numpy(values[index])
    if values is not DECLINED:
        if kind == INTEGERS and (element := plain_element(<cnp.ndarray>values, &integers)) != NULL:
            return scalar_of(element[0])
        result = values[index]
        return (
            viewed(array, <cnp.ndarray>result) if type(result) is cnp.ndarray else of_numpy(result)
        )
    if not state.recorders:
        return DECLINED
    if kind == INTEGERS and (result := read_element(array, &integers, state)) is not DECLINED:
        return result
    result = layout_of(array)[index]
    return viewed(array, <cnp.ndarray>result) if type(result) is cnp.ndarray else DECLINED


cdef inline object read_element(ArrayFields array, Shape* index, ThreadFields state):
    cdef int operands[MAX_RANK + 1]
    cdef int count = 0, whole
    cdef npy_intp offset
    cdef char* elements = NULL
    cdef double value = 0
    if not computes_at_once(state) or (whole := held_if_plain(tensor_slot(array))) == 0:
        return DECLINED
    operands[0], count = whole, 1
    cdef SpecFields frame = <SpecFields>spec_in(step_at(whole))
    cdef Flags flags
    try:
        if not find_element(array, frame, index, &offset):
            return DECLINED
        if (
            frame.element is double_element
            and (elements := elements_of(state, whole, False)) != NULL
        ):
            value = (<double*>(elements + offset))[0]
            if not has_nodes(step_at(whole)):
                return scalar_of(value)
        flags = last_flags(state)
        while count <= frame.ndim:
            operands[count] = int_slot(index.dims[count - 1], flags)
            count += 1
        call = element_call(SLICE, operands, count, flags)
        if elements == NULL:
            return array_of_slot(applied(state, call, operands, count), True)
        return array_of_slot(record_result(state, call, operands, count, value), True)
    finally:
        let_all_go(operands, count)


cdef bint set_item(ArrayFields array, index, value, ThreadFields state) except -1:
    cdef Shape integers
    cdef IndexKind kind = read_index(index, &integers)
    cdef Number number
    cdef double* element
    if not is_writable(array):
        return False
    if (values := plain_values(array, state)) is not DECLINED:
        if kind == INTEGERS and read_number(value, &number) and number.slot == 0:
            if plain_element(<cnp.ndarray>values, &integers) != NULL:
                element = plain_element(for_numpy_to_write(array), &integers)
                element[0] = number.value
                return True
        if (values := for_numpy(value, state, None, 1)) is not DECLINED:
            if kind == ADVANCED and (index := index_for_numpy(index, state)) is DECLINED:
                return False
            (<object>for_numpy_to_write(array))[index] = values
            return True
    if not state.recorders or not computes_at_once(state):
        return False
    if kind == ADVANCED:
        return scatter_rows(array, index, value, state)
    if kind == INTEGERS and write_element(array, &integers, value, state):
        return True
    view = layout_of(array)[index]
    if type(view) is not cnp.ndarray:
        return False
    if type(value) is lent.array_type and (<ArrayFields>value).storage is array.storage:
        if is_same_view(layout_of(<ArrayFields>value), <cnp.ndarray>view):  # As in `a[i] += b`
            return True
    cdef Flags flags = recording_flags(state)
    if flags is None or not is_tensor_dtype(<cnp.ndarray>view):
        return False
    cdef int slot = value_slot(value, element_of((<cnp.ndarray>view).descr), True, state, flags)
    try:
        return slot != 0 and store(array, <cnp.ndarray>view, slot, False, state, flags)
    finally:
        let_all_go(&slot, 1)


cdef inline bint is_same_view(cnp.ndarray a, cnp.ndarray b) noexcept:
    if cnp.PyArray_DATA(a) != cnp.PyArray_DATA(b) or a.ndim != b.ndim or a.descr is not b.descr:
        return False
    cdef size_t size = a.ndim * sizeof(npy_intp)
    return memcmp(a.shape, b.shape, size) == 0 and memcmp(a.strides, b.strides, size) == 0


cdef inline bint write_element(
    ArrayFields array, Shape* index, value, ThreadFields state
) except -1:
    cdef int operands[MAX_RANK + 2]
    cdef int count = 1, result
    cdef npy_intp offset
    cdef Flags flags = last_flags(state)
    operands[0] = whole_slot(array, state, flags)
    if operands[0] == 0:
        return False
    cdef SpecFields frame = <SpecFields>spec_in(step_at(operands[0]))
    try:
        if not find_element(array, frame, index, &offset):
            return False
        operands[1], count = value_slot(value, frame.element, True, state, flags), 2
        if operands[1] == 0 or (<SpecFields>spec_in(step_at(operands[1]))).ndim:
            return False
        while count < frame.ndim + 2:
            operands[count] = int_slot(index.dims[count - 2], flags)
            count += 1
        call = element_call(SLICE_SET, operands, count, flags)
        if (
            frame.element is not double_element
            or not write_at_once(array, call, operands, offset, state)
        ):
            replace_values(array, applied(state, call, operands, count))
    finally:
        let_all_go(operands, count)
    return True


cdef inline bint write_at_once(
    ArrayFields array, CallFields call, int* operands, npy_intp offset, ThreadFields state
) except -1:
    """Moves the array's memory to a new step, if only the array and the caller hold the old one."""
    global steps_run
    cdef Step* old = step_at(operands[0])
    cdef int arity = len(call.inputs), slot
    cdef Word8 word
    cdef char* elements
    cdef PlanFields plan
    for tape in state.recorders:  # A user's rule would be shown the old values.
        plan = (<Nodes>tape).plan_of(call, operands, arity)
        if plan is not None and plan.role != BUILT_IN:
            return False
    if not read_word(state, operands[1], &word):
        return False
    if old.state == PENDING or old.uses > 2:
        state.log.run_if_small()
    if (
        tensor_slot(array) != operands[0]
        or array.storage is not None and not is_only_in(array.storage)
    ):
        return False
    if old.uses != 2 or old.state == PENDING:
        return False
    old.uses = 1
    elements = elements_of(state, operands[0], True)
    old.uses = 2
    if elements == NULL:
        return False
    slot = step_of_double(<SpecFields>call.outputs[0], 0, operands, arity)
    (<double*>(elements + offset))[0] = word.real
    step_at(slot).state, step_at(slot).value, old.state = old.state, old.value, EMPTY
    steps_run += 1
    state.log.calls += 1
    replace_values(array, slot)
    record(state, call, operands, arity, slot)
    return True
