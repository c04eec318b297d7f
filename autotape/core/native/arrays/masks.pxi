# Advanced indices of a recorded array: along its first axis, by a mask, or any if it is small.


cdef object index_for_numpy(index, ThreadFields state):
    """`for_numpy`, which also reads a recorded mask, since no gradient passes through one."""
    index = unproxied(index)
    if (
        type(index) is not lent.array_type
        or index.dtype.kind != "b"
        or (<ArrayFields>index).view is not None
    ):
        return for_numpy(index, state, None, 1)
    cdef int slot = tensor_slot(<ArrayFields>index)
    if slot == 0 or not state.recorders or not computes_at_once(state):
        return for_numpy(index, state, None, 1)
    tensor = handle_of(slot)
    if tensor._spec.shape != index.shape or not is_read_natively(tensor, ""):
        return DECLINED
    return exported_value(step_at(slot))


cdef int positions_slot(positions) except -1:
    """For a new array of int64, in C order."""
    cdef SpecFields spec = spec_on_host(positions.shape, element_info(positions.dtype, False))
    cdef int slot = step_with(spec, positions)
    step_at(slot).flags |= GIVEN
    return slot


cdef object checked_positions(index, npy_intp rows):
    """A copy of integers, or None if one is out of range."""
    cdef cnp.ndarray positions = np.array(index, np.int64, order="C")
    cdef int64_t* chosen = <int64_t*>cnp.PyArray_DATA(positions)
    cdef npy_intp at
    for at in range(cnp.PyArray_SIZE(positions)):
        if not -rows <= chosen[at] < rows:
            return None
    return positions


cdef int flatten(ThreadFields state, int* slot, Flags flags) except -1:
    cdef Shape flat
    flat.ndim, flat.dims[0] = 1, (<SpecFields>spec_in(step_at(slot[0]))).count
    return reshape_to(state, slot, &flat, flags)


# Indexing these as a small array is indexed tells which of its elements any index picks.
cdef object NUMBERS = np.arange(4096, dtype=np.int64)


cdef object chosen_positions(ArrayFields array, index, bint* is_flat):
    """Of rows, or if `is_flat` of elements in C order. None leaves the index to the Python."""
    cdef tuple shape = array.shape
    is_flat[0] = True
    if not shape or 0 in shape:
        return None
    if type(index) is not cnp.ndarray or not index.ndim:
        size = array.size
        positions = NUMBERS[:size].reshape(shape)[index] if size <= len(NUMBERS) else None
        return np.array(positions, order="C") if type(positions) is cnp.ndarray else None
    if index.dtype.kind == "b" and index.shape in (shape, shape[:1]):
        is_flat[0] = index.ndim > 1
        return np.flatnonzero(index)
    if index.dtype.kind in "iu" and index.dtype != np.uint64:
        is_flat[0] = False
        return checked_positions(index, shape[0])
    return None


cdef bint are_distinct(cnp.ndarray positions, npy_intp rows) except -1:
    """Those in order need no sorting, and a mask's always are."""
    cdef int64_t* chosen = <int64_t*>cnp.PyArray_DATA(positions)
    cdef npy_intp at
    for at in range(cnp.PyArray_SIZE(positions)):
        if chosen[at] < 0 or (at and chosen[at] <= chosen[at - 1]):
            ordered = np.sort(positions % rows, None)
            return not np.count_nonzero(ordered[1:] == ordered[: len(ordered) - 1])
    return True


cdef object gather_rows(ArrayFields array, index, ThreadFields state):
    cdef Flags flags = recording_flags(state)
    cdef int operands[2]
    cdef bint is_flat
    if flags is None or (positions := chosen_positions(array, index, &is_flat)) is None:
        return DECLINED
    operands[0], operands[1] = 0, positions_slot(positions)
    try:
        operands[0] = array_slot(array, state, flags)
        if operands[0] == 0:
            return DECLINED
        if is_flat:
            flatten(state, operands, flags)
        call = call_on(lent.array_ops["gather"], operands, 2, None, flags)
        result = array_of_slot(applied(state, call, operands, 2), False)
    finally:
        let_all_go(operands, 2)
    return gathered_in_numpys_order(result, array, index, state, flags)


cdef bint scatter_rows(ArrayFields array, index, value, ThreadFields state) except -1:
    """For an index that names no element twice, so that the writes need no order."""
    cdef Flags flags = recording_flags(state)
    cdef int operands[3]
    cdef Shape shape
    cdef bint is_flat
    if flags is None or type(value) is not lent.array_type or value.dtype != array.dtype:
        return False
    if (index := index_for_numpy(index, state)) is DECLINED:
        return False
    if (positions := chosen_positions(array, index, &is_flat)) is None or not positions.size:
        return False
    if value.shape != positions.shape + (() if is_flat else array.shape[1:]):
        return False
    if not are_distinct(positions, array.size if is_flat else array.shape[0]):
        return False
    operands[0], operands[1], operands[2] = 0, 0, positions_slot(positions)
    try:
        operands[0] = array_slot(array, state, flags)
        operands[1] = array_slot(<ArrayFields>value, state, flags)
        if operands[0] == 0 or operands[1] == 0:
            return False
        frame = <SpecFields>spec_in(step_at(operands[0]))
        shape = shape_of(frame.dims, frame.ndim)
        if is_flat:
            flatten(state, operands, flags)
        call = call_on(lent.array_ops["scatter_set"], operands, 3, None, flags)
        result = applied(state, call, operands, 3)
        let_go(operands[0])
        operands[0] = result
        reshape_to(state, operands, &shape, flags)
        return store(array, view_of(array), operands[0], False, state, flags)
    finally:
        let_all_go(operands, 3)
