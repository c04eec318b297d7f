# Makes steps of the operands of a recorded op. Each function gives a held slot, or 0 to decline.

cdef enum:
    RECENT_INTS = 1024
    RECENT_COPIES = 64

cdef int recent_ints[RECENT_INTS]  # Held slots
cdef npy_intp recent_int_values[RECENT_INTS]
cdef list recent_copies = [None] * RECENT_COPIES  # Weak references, by the original's address


cdef object last_error_state = None
cdef bint was_strict = False


cdef inline bint is_strict() except -1:
    """`error_state.is_strict`. Python then has NumPy check each op."""
    global last_error_state, was_strict
    error_state = get_value_no_default(lent.error_state)
    if error_state is not last_error_state:
        was_strict = lent.is_strict()
        last_error_state = error_state
    return was_strict


cdef inline Flags recording_flags(ThreadFields state):
    """The settings for ops on arrays, or None if the core may not call those by itself."""
    if not state.recorders or not computes_at_once(state) or is_strict():
        return None
    cdef Flags flags = exact_flags(state)
    return wide_flags(flags) if flags.device is None and flags.is_usual else None


cdef inline int applied(ThreadFields state, CallFields call, int* operands, int arity) except 0:
    cdef int result = 0
    try:
        emit(state, call, operands, arity, &result)
    except BaseException:
        let_all_go(&result, 1)
        raise
    return result


cdef int replace_by(ThreadFields state, str name, int* slot, dict attrs, Flags flags) except -1:
    """Applies an op to a held step, and holds the result in its place."""
    cdef int operand = slot[0]
    slot[0] = applied(state, call_on(lent.array_ops[name], slot, 1, attrs, flags), &operand, 1)
    let_go(operand)
    return 0


cdef inline int int_slot(npy_intp value, Flags flags) except 0:
    cdef int place = value & (RECENT_INTS - 1)
    if recent_ints[place] == 0 or recent_int_values[place] != value:
        remember_int(place, value, flags)
    hold(recent_ints[place])
    return recent_ints[place]


cdef int remember_int(int place, npy_intp value, Flags flags) except -1:
    cdef int slot = step_with(flags.int_spec, value)
    step_at(slot).flags |= GIVEN
    if recent_ints[place]:
        let_go(recent_ints[place])
    recent_ints[place], recent_int_values[place] = slot, value
    return 0


cdef inline int held_if_plain(int slot) noexcept:
    """An empty array will do too."""
    cdef PyObject* spec = spec_in(step_at(slot))
    if (
        not ((<SpecFields>spec).is_plain or (<SpecFields>spec).is_empty)
        or step_at(slot).flags & TRACER
    ):
        return 0
    if (
        step_at(slot).state == PENDING
        and (<Stream>owners[step_at(slot).value.place.stream]).is_a_trace
    ):
        return 0
    hold(slot)
    return slot


cdef int operand_slot(x, ThreadFields state, Flags flags) except -1:
    """For an array or a scalar, of ours or of NumPy's."""
    if is_array(x):
        return array_slot(<ArrayFields>x, state, flags)
    if type(x) is FLOAT64_SCALAR:
        return constant_slot(double_in(x), False)
    if isinstance(x, cnp.generic):
        x = np.asarray(x)
    return copy_slot(<cnp.ndarray>x) if type(x) is cnp.ndarray else 0


cdef inline bint is_foreign(ArrayFields array) noexcept:
    return array.storage is not None and array.storage.is_foreign


cdef int array_slot(ArrayFields array, ThreadFields state, Flags flags) except -1:
    """`Array._read_as_operand`."""
    cdef int slot = tensor_slot(array)
    if array.storage is None and slot:
        return held_if_plain(slot)
    if slot == 0 and (type(array) is lent.scalar_type or is_foreign(array)):
        return operand_slot(plain_values(array, state), state, flags)
    cdef StorageFields storage = storage_of(array)
    if slot and array.view is None and storage.tensor._spec.shape == storage.shape:
        return held_if_plain(slot)
    cache = array._cache
    if cache is not None and (cache[1] is state.epoch or cache[1] is None) and (
        cache[0] == storage._version
    ):
        return held_if_plain((<TensorFields?>cache[2]).slot)
    if array.view is None:
        slot = 0 if slot else whole_slot(array, state, flags)
    else:
        slot = read_view(array, state, flags)
    if slot == 0:
        tensor = array._read_as_operand()
        return held_if_plain((<TensorFields?>tensor).slot)
    try:
        array._cache = storage._version, state.epoch, handle_of(slot)
    except BaseException:
        let_go(slot)
        raise
    return slot


cdef int whole_slot(ArrayFields array, ThreadFields state, Flags flags) except -1:
    """`Buffer.whole`."""
    cdef int slot = tensor_slot(array)
    if slot:
        return held_if_plain(slot) if (<SpecFields>spec_in(step_at(slot))).is_plain else 0
    cdef StorageFields storage = storage_of(array)
    if storage.is_foreign:
        return 0
    if type(storage._memory) is not cnp.ndarray or spec_of_array(storage._memory) is None:
        return 0
    if storage.is_zero:
        attrs = {"shape": storage.shape, "dtype": storage.dtype}
        return applied(state, call_for(lent.array_ops["zeros"], (), attrs, flags), NULL, 0)
    if storage._snapshot is None:
        storage._snapshot = storage._lend()
    if storage._snapshot is None:
        storage._snapshot = take_handle(new_copy_slot(<cnp.ndarray>storage._memory))
    return held_if_plain(storage._snapshot.slot)


cdef int new_copy_slot(cnp.ndarray array) except -1:
    cdef SpecFields spec = spec_of_array(array)
    if spec is None and cnp.PyArray_SIZE(array) == 0 and is_tensor_dtype(array):
        spec = spec_on_host((<object>array).shape, element_of(array.descr))
    if spec is None:
        return 0
    cdef int slot = step_with(spec, cnp.PyArray_NewCopy(array, cnp.NPY_CORDER))
    step_at(slot).flags |= GIVEN
    return slot


cdef int copy_slot(cnp.ndarray array) except -1:
    """NumPy's own array may change at any time, so it is copied. But a loop would fill the tape
    with copies of one matrix, so the last copy serves again if it still has the same bytes.
    """
    cdef SpecFields spec = spec_of_array(array)
    if spec is None or spec.byte_count <= MAX_COPIED_BYTES or not cnp.PyArray_ISONESEGMENT(array):
        return new_copy_slot(array)
    cdef Py_ssize_t place = (mixed(0, <uintptr_t>cnp.PyArray_DATA(array)) >> 40) % RECENT_COPIES
    cdef cnp.ndarray copy = None if recent_copies[place] is None else recent_copies[place]()
    if copy is None or not is_copy_of(copy, array, spec):
        copy = cnp.PyArray_NewCopy(array, cnp.NPY_ANYORDER)
        recent_copies[place] = PyWeakref_NewRef(copy, None)  # This also stops writes in place.
    cdef int slot = step_with(spec, copy)
    step_at(slot).flags |= GIVEN
    return slot


cdef inline bint is_copy_of(cnp.ndarray copy, cnp.ndarray array, SpecFields spec) noexcept:
    return (
        fits(<PyObject*>copy, spec)
        and cnp.PyArray_IS_C_CONTIGUOUS(copy) == cnp.PyArray_IS_C_CONTIGUOUS(array)
        and memcmp(cnp.PyArray_DATA(copy), cnp.PyArray_DATA(array), spec.byte_count) == 0
    )


cdef int value_slot(x, ElementInfo element, bint casts, ThreadFields state, Flags flags) except -1:
    """For a value that is to go into an array of this dtype. `casts` lets floats be converted."""
    cdef Number number
    cdef int slot
    if element is double_element and read_number(x, &number):
        slot = slot_of_number(&number, False)
        if is_weak_step(slot):
            try:
                make_strong(state, &slot, flags)
            except BaseException:
                let_go(slot)
                raise
        return slot
    if (
        (type(x) is float or type(x) is int) and element.inexact
        or type(x) is complex and element.is_complex
    ):
        x = np.asarray(x, element.dtype)
    slot = operand_slot(x, state, flags)
    cdef ElementInfo own = (<SpecFields>spec_in(step_at(slot))).element if slot else element
    try:
        if (
            own is not element
            and casts
            and own.inexact
            and element.inexact
            and element.is_complex >= own.is_complex
            and not is_strict()
        ):
            replace_by(state, "cast", &slot, {"dtype": element.dtype}, flags)
        elif own is not element:
            let_all_go(&slot, 1)
    except BaseException:
        let_all_go(&slot, 1)
        raise
    return slot


cdef inline int replace_values(ArrayFields array, int slot) except -1:
    """`Storage.replace`, by a step that has no tensor yet. It takes over the caller's hold."""
    cdef StorageFields storage = array.storage
    cdef int old
    if storage is None:
        old, array.slot, array.memory = array.slot, slot, None
    elif is_only_in(storage) and spec_in(step_at(slot)) == <PyObject*>storage.tensor._spec:
        note_write(storage)  # Nothing else knows the tensor, so it can stand for the new step.
        old, storage.tensor.slot = storage.tensor.slot, slot
        step_at(old).tensor, step_at(slot).tensor = NULL, <PyObject*>storage.tensor
    else:
        tensor = take_handle(slot)
        note_write(storage)
        old, storage.tensor = 0, tensor
    let_all_go(&old, 1)
    return 0


cdef inline bint is_only_in(StorageFields storage) noexcept:
    if storage.tensor is None or not storage.tensor.holds_node or storage.tensor.trace is not None:
        return False
    return is_unshared(<PyObject*>storage.tensor)
