# Gives a computed result NumPy's memory order. `memory_order.py` finds that order. It depends
# only on how the operands' strides rank, so one answer serves all sizes.

cdef enum:
    MAX_KNOWN_ORDERS = 4096

cdef dict known_orders = {}


cdef inline object in_numpys_order(
    Mirror mirror, result, tuple args, dict kwargs, ThreadFields state, Flags flags
):
    if type(result) is lent.array_type:
        if rank_of(<ArrayFields>result) > 1:
            return ordered_result(mirror, <ArrayFields>result, args, kwargs, state, flags)
    elif isinstance(result, tuple):
        return lent.in_numpys_order(result, mirror.subject, args, kwargs or {})
    return result


cdef inline int rank_of(ArrayFields result) noexcept:
    return (<SpecFields>spec_in(step_at(result.slot))).ndim


cdef object ordered_result(
    Mirror mirror, ArrayFields result, tuple args, dict kwargs, ThreadFields state, Flags flags
):
    if rank_of(result) == 2 and mirror.subject in lent.giving_c_matrices:
        return result
    operands = (args, tuple(kwargs.items())) if kwargs else args
    if mirror.route == UFUNC or mirror.subject in lent.keeping_c_order:
        if not (kwargs and "order" in kwargs) and is_in_c_order(operands):
            return result
    key = mirror, ranking_of(result), rankings_in(operands, mirror.route != UFUNC)
    if (order := known_orders.get(key, DECLINED)) is DECLINED:
        return noting_order(key, lent.in_numpys_order(result, mirror.subject, args, kwargs or {}))
    return result if order is None else in_order(result, order, state, flags)


cdef object gathered_in_numpys_order(
    ArrayFields result, ArrayFields array, index, ThreadFields state, Flags flags
):
    if rank_of(result) < 2:
        return result
    if type(index) is cnp.ndarray and is_in_c_order(index) and is_in_c_order(array):
        return result
    key = ranking_of(result), ranking_of(array), rankings_in(index, False)
    if (order := known_orders.get(key, DECLINED)) is DECLINED:
        return noting_order(key, lent.gathered_in_numpys_order(result, array, index))
    return result if order is None else in_order(result, order, state, flags)


cdef object noting_order(key, result):
    if len(known_orders) >= MAX_KNOWN_ORDERS:
        known_orders.clear()
    if result.size:  # An empty result has no order.
        known_orders[key] = result._axis_order
    return result


cdef ArrayFields in_order(ArrayFields result, order, ThreadFields state, Flags flags):
    """`array.in_order`."""
    cdef int slot = result.slot
    tensor = handle_of(slot)
    call = call_on(lent.array_ops["transpose"], &slot, 1, {"axes": order}, flags)
    cdef ArrayFields array = array_of_slot(applied(state, call, &slot, 1), False)
    memory = layout_of(array)
    array.view = memory.transpose([order.index(axis) for axis in range(len(order))])
    array.memory, array._cache = memory, (array.storage._version, None, tensor)
    return array


cdef object rankings_in(x, bint keeps_integers):
    """A key for all of an argument that bears on the order. Integers may be axes."""
    x = unproxied(x)
    if type(x) is tuple or type(x) is list:
        return type(x), *[rankings_in(item, keeps_integers) for item in x]
    if type(x) is lent.array_type:
        return ranking_of(x)
    if type(x) is cnp.ndarray:
        return ranking_of(x), x.dtype
    return x if keeps_integers and isinstance(x, (int, str, cnp.integer)) else type(x)


cdef bytes ranking_of(x):
    """For each axis: 0 if it has one element, 1 if it repeats one, or else its stride's rank."""
    cdef cnp.ndarray layout = <cnp.ndarray>x if type(x) is cnp.ndarray else (<ArrayFields>x).view
    cdef char ranks[64]  # NumPy's limit on axes
    cdef int axis, other, rank = 2
    if layout is None:
        shape = x.shape
        for axis in range(len(shape) - 1, -1, -1):
            ranks[axis] = rank if shape[axis] > 1 else 0
            rank += ranks[axis] > 0
        return ranks[: len(shape)]
    for axis in range(layout.ndim):
        if layout.shape[axis] < 2 or layout.strides[axis] == 0:
            ranks[axis] = layout.shape[axis] > 1
            continue
        ranks[axis] = 2
        for other in range(layout.ndim):
            if layout.shape[other] > 1 and reach_of(layout, other) < reach_of(layout, axis):
                ranks[axis] += 1
    return ranks[: layout.ndim]


cdef inline npy_intp reach_of(cnp.ndarray layout, int axis) noexcept:
    return layout.strides[axis] if layout.strides[axis] > 0 else -layout.strides[axis]


cdef bint is_in_c_order(x) except -1:
    """`memory_order.is_in_c_order`."""
    cdef cnp.ndarray layout
    cdef npy_intp inner = 0
    cdef int axis
    x = unproxied(x)
    if type(x) is tuple or type(x) is list:
        for item in x:
            if not is_in_c_order(item):
                return False
        return True
    if type(x) is lent.array_type:
        layout = (<ArrayFields>x).view
    else:
        layout = <cnp.ndarray>x if type(x) is cnp.ndarray else None
    if layout is None:
        return True
    for axis in range(layout.ndim - 1, -1, -1):
        if layout.shape[axis] > 1:
            if reach_of(layout, axis) <= inner:
                return False
            inner = reach_of(layout, axis)
    return True
