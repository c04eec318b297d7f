# `float` and the functions of `math`. Python's own function gives the value, or raises.

cdef Mirror as_number = None


cdef inline object call_python(Mirror mirror, tuple args):
    for x in args:
        if type(x) is not float and type(x) is not int and type(x) is not complex:
            return call_on_scalars(mirror, args)
    return mirror.in_numpy(*args)


cdef object call_on_scalars(Mirror mirror, tuple args):
    cdef ThreadFields state = thread_state()
    cdef Number a, b
    if len(args) != mirror.arity or mirror.arity > 2 or not is_outside_transforms(state):
        return DECLINED
    x, y = args[0], args[mirror.arity - 1]
    if not (read_scalar(x, &a) and read_scalar(y, &b) and (a.is_float or b.is_float)):
        return DECLINED
    if a.slot or b.slot:
        if not (computes_at_once(state) and fetch_number(state, &a) and fetch_number(state, &b)):
            return DECLINED
    cdef bint is_recorded = is_tracked(state, &a) or is_tracked(state, &b)
    if is_recorded and mirror.route == READING:
        for tape in state.recorders:
            note_exit_of(<Nodes>tape, lent.export, &a.slot, 1, "")
        is_recorded = False
    if is_recorded and mirror.op is None:
        return DECLINED
    value = mirror.in_numpy(a.value) if mirror.arity == 1 else mirror.in_numpy(a.value, b.value)
    if not is_recorded:
        return value
    if mirror.op is as_number.op and a.is_weak:
        return x
    result = array_of_slot(record_python(state, mirror, &a, &b, PyFloat_AS_DOUBLE(value)), True)
    return result if is_array(x) or is_array(y) else proxied(result)


cdef inline bint read_scalar(x, Number* number):
    return type(x) is not cnp.ndarray and read_number(unproxied(x), number)


cdef inline int record_python(
    ThreadFields state, Mirror mirror, Number* a, Number* b, double value
) except 0:
    cdef Flags flags = last_flags(state)
    cdef int operands[2]
    cdef int result = 0
    operands[0] = operands[1] = 0
    try:
        operands[0] = slot_of_number(a, True)
        if mirror.arity == 2:
            operands[1] = slot_of_number(b, True)
        call = mirror.scalar_call(operands, 0, flags)
        result = record_result(state, call, operands, mirror.arity, value)
        if is_weak_step(result):
            return result
        let_all_go(operands, 2)
        operands[0], operands[1] = result, 0
        return record_result(state, as_number.scalar_call(operands, 0, flags), operands, 1, value)
    finally:
        let_all_go(operands, 2)
