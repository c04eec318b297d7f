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


cdef object gather_rows(ArrayFields array, index, ThreadFields state):
    cdef Flags flags = recording_flags(state)
    cdef int operands[2]
    cdef tuple shape = array.shape
    if flags is None or not shape or 0 in shape:
        return DECLINED
    cdef bint is_flat = True
    if type(index) is not cnp.ndarray or not index.ndim:
        size = array.size
        positions = NUMBERS[:size].reshape(shape)[index] if size <= len(NUMBERS) else None
        positions = np.array(positions, order="C") if type(positions) is cnp.ndarray else None
    elif index.dtype.kind == "b" and index.shape in (shape, shape[:1]):
        is_flat, positions = index.ndim > 1, np.flatnonzero(index)
    elif index.dtype.kind in "iu" and index.dtype != np.uint64:
        is_flat, positions = False, checked_positions(index, shape[0])
    else:
        return DECLINED
    if positions is None:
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


cdef bint set_masked(ArrayFields array, mask, value, ThreadFields state) except -1:
    """A mask names no element twice, so the writes need no order."""
    cdef Flags flags = recording_flags(state)
    cdef int operands[3]
    cdef Shape shape
    if flags is None or type(value) is not lent.array_type:
        return False
    mask = index_for_numpy(mask, state)
    if type(mask) is not cnp.ndarray or mask.dtype.kind != "b" or mask.shape != array.shape:
        return False
    positions = np.flatnonzero(mask)
    if not len(positions) or value.shape != positions.shape or value.dtype != array.dtype:
        return False
    operands[0], operands[1], operands[2] = 0, 0, positions_slot(positions)
    try:
        operands[0] = array_slot(array, state, flags)
        operands[1] = array_slot(<ArrayFields>value, state, flags)
        if operands[0] == 0 or operands[1] == 0:
            return False
        frame = <SpecFields>spec_in(step_at(operands[0]))
        shape = shape_of(frame.dims, frame.ndim)
        flatten(state, operands, flags)
        call = call_on(lent.array_ops["scatter_set"], operands, 3, None, flags)
        result = applied(state, call, operands, 3)
        let_go(operands[0])
        operands[0] = result
        reshape_to(state, operands, &shape, flags)
        return store(array, view_of(array), operands[0], False, state, flags)
    finally:
        let_all_go(operands, 3)
