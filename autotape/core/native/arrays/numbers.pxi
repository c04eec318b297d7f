# Ufuncs and operators on float64 scalars. They compute at once, and a step only records them.

cdef struct Number:
    double value
    int slot  # Of the step that has the value, or 0
    bint is_weak  # As Python's numbers are
    bint is_float

cdef double MAX_EXACT = 2.0**53


cdef inline bint read_number(x, Number* number) noexcept:
    """False if it is no such scalar. Where there is a slot, `fetch_number` reads the value."""
    cdef int overflow
    number.value, number.slot, number.is_weak, number.is_float = 0, 0, False, True
    if type(x) is lent.scalar_type:
        number.slot = tensor_slot(<ArrayFields>x)
        if number.slot:
            number.is_weak = (<SpecFields>spec_in(step_at(number.slot))).weak
            return is_double(spec_in(step_at(number.slot)))
        if (<ArrayFields>x).storage is None:
            number.value = (<ArrayFields>x).number
            return (<ArrayFields>x).memory is None
        x = (<ArrayFields>x).storage._memory
    if type(x) is float:
        number.value, number.is_weak = PyFloat_AS_DOUBLE(x), True
    elif type(x) is FLOAT64_SCALAR:
        number.value = double_in(x)
    elif type(x) is cnp.ndarray and fits(<PyObject*>x, strong_double):  # As NumPy's `<` passes one
        number.value = (<double*>cnp.PyArray_DATA(<cnp.ndarray>x))[0]
    elif type(x) is int:
        number.value = PyLong_AsLongLongAndOverflow(x, &overflow)
        number.is_weak, number.is_float = True, False
        return not overflow and fabs(number.value) < MAX_EXACT
    elif type(x) is INT64_SCALAR:
        number.value, number.is_float = int64_in(x), False
        return fabs(number.value) < MAX_EXACT
    else:
        return False
    return True


cdef inline bint fetch_number(ThreadFields state, Number* number) except -1:
    cdef Word8 word
    if number.slot:
        if not read_word(state, number.slot, &word):
            return False
        number.value = word.real
    return True


cdef inline bint is_tracked(ThreadFields state, Number* number) noexcept:
    return number.slot and state.recorders and has_nodes(step_at(number.slot))


cdef enum:
    RECENT_CONSTANTS = 512

cdef int recent_constants[RECENT_CONSTANTS]  # Held slots, so that a literal in a loop is one step
cdef SpecFields strong_double = None, weak_double = None


cdef inline int constant_slot(double value, bint is_weak) except 0:
    """A held step with this value."""
    cdef Word8 word
    cdef PyObject* spec = <PyObject*>weak_double if is_weak else <PyObject*>strong_double
    word.real = value
    cdef uint64_t code = mixed(word.whole >> 32, word.whole)
    cdef int* place = recent_constants + (code >> 40) % RECENT_CONSTANTS
    cdef Step* step = step_at(place[0]) if place[0] else NULL
    cdef int slot
    if step == NULL or step.state != INLINE or step.what != spec or has_nodes(step) or (
        memcmp(step.value.bytes, word.bytes, 8)
    ):
        slot = step_of_double(<SpecFields>spec, value, NULL, 0)
        if place[0]:
            let_go(place[0])
        place[0] = slot
    hold(place[0])
    return place[0]


cdef inline int slot_of_number(Number* number, bint is_weak) except 0:
    if number.slot:
        hold(number.slot)
        return number.slot
    return constant_slot(number.value, is_weak)


cdef inline int record_result(
    ThreadFields state, CallFields call, int* operands, int arity, double value
) except 0:
    """A held step for a call that has been computed, which the tapes are told of."""
    global steps_run
    cdef int slot = step_of_double(<SpecFields>call.outputs[0], value, operands, arity)
    steps_run += 1
    state.log.calls += 1
    try:
        record(state, call, operands, arity, slot)
    except BaseException:
        let_go(slot)
        raise
    return slot


cdef inline Flags last_flags(ThreadFields state):
    """No setting of JAX's changes an op on NumPy's scalars, so they are not read again."""
    return wide_flags(state.flags if state.flags is not None else read_flags(state))


cdef inline object on_numbers(Mirror mirror, x, y, bint is_operator, ThreadFields state):
    """A ufunc of one or two operands."""
    cdef Number a, b
    cdef bint is_true, is_binary = mirror.arity == 2
    if not read_number(x, &a):
        return DECLINED
    if not is_binary:
        b = a
    elif not read_number(y, &b):
        return DECLINED
    if not (a.is_float or b.is_float) or not mirror.takes_doubles:
        return DECLINED
    if a.slot or b.slot:
        if not (computes_at_once(state) and fetch_number(state, &a) and fetch_number(state, &b)):
            return DECLINED
    cdef bint is_recorded = is_tracked(state, &a) or is_tracked(state, &b)
    if mirror.comparison >= 0:
        if is_recorded:
            note_comparison(state, mirror, &a, &b)
        is_true = compare(mirror.comparison, a.value, b.value)
        if is_operator and a.is_weak and b.is_weak:  # They stand for Python's own numbers.
            return is_true
        return NUMPY_TRUE if is_true else NUMPY_FALSE
    cdef double value = compute_double(mirror, a.value, b.value, is_operator)
    cdef bint stays_weak = is_operator and a.is_weak and b.is_weak and len(state.recorders)
    if not is_recorded and not stays_weak:
        return scalar_of(value) if raises_no_flag(mirror, value, a.value, b.value) else DECLINED
    if not raises_no_flag(mirror, value, a.value, b.value) and is_strict():
        return DECLINED
    if mirror.opcode == IN_LOOP and not mirror.selects:
        if not (isfinite(value) and isfinite(a.value) and isfinite(b.value)):
            return DECLINED  # The op's kernel decides.
    return array_of_slot(record_numbers(state, mirror, &a, &b, value, stays_weak), True)


cdef object NUMPY_TRUE = np.True_, NUMPY_FALSE = np.False_


cdef inline bint is_numpys_bool(x) noexcept:
    return x is NUMPY_TRUE or x is NUMPY_FALSE


cdef inline bint compare(int comparison, double x, double y) noexcept:
    if comparison == Py_LT:
        return x < y
    if comparison == Py_GT:
        return x > y
    if comparison == Py_LE:
        return x <= y
    if comparison == Py_GE:
        return x >= y
    return x == y if comparison == Py_EQ else x != y


cdef inline int note_comparison(ThreadFields state, Mirror mirror, Number* a, Number* b) except -1:
    cdef int slots[2]
    slots[0], slots[1] = a.slot, b.slot
    for tape in state.recorders:
        if (<Nodes>tape).exits is not None:
            note_exit_of(<Nodes>tape, mirror.op_name, slots, 2, "")
    return 0


cdef inline double compute_double(Mirror mirror, double x, double y, bint is_operator) noexcept:
    cdef double result
    cdef char* data[3]
    if mirror.opcode == TIMES:
        return x * y
    if mirror.opcode == PLUS:
        return x + y
    if mirror.opcode == MINUS:
        return x - y
    if mirror.opcode == OVER:
        return x / y
    if mirror.opcode == NEGATED:
        return -x
    if mirror.is_power and is_operator:  # NumPy's scalars use this, and not the ufunc's loop.
        return c_pow(x, y)
    data[0], data[1] = <char*>&x, <char*>&y
    data[mirror.arity] = <char*>&result
    run_loop_once(mirror.loop, data)
    return result


cdef inline bint raises_no_flag(Mirror mirror, double result, double x, double y) noexcept:
    """If not, NumPy computes it again, and warns or raises as its `errstate` says."""
    if isnormal(result) or mirror.selects:
        return True
    if mirror.opcode == PLUS or mirror.opcode == MINUS:
        return isfinite(result) or result == x or result == y
    return result == 0 and (x == 0 or y == 0)


cdef inline int record_numbers(
    ThreadFields state, Mirror mirror, Number* a, Number* b, double value, bint stays_weak
) except 0:
    cdef Flags flags = last_flags(state)
    cdef int operands[2]
    cdef int arity = mirror.arity, exponent = 0
    operands[0] = operands[1] = 0
    try:
        operands[0] = slot_of_number(a, stays_weak)
        if mirror.is_power and b.is_weak and not b.is_float and 2 <= b.value <= 4:
            arity, exponent = 1, <int>b.value
        if arity == 2:
            operands[1] = slot_of_number(b, stays_weak)
        if not stays_weak and is_weak_step(operands[0]) and is_weak_step(operands[arity - 1]):
            make_strong(state, operands, flags)
        call = mirror.scalar_call(operands, exponent, flags)
        return record_result(state, call, operands, arity, value)
    finally:
        let_all_go(operands, 2)


cdef inline bint is_weak_step(int slot) noexcept:
    return (<SpecFields>spec_in(step_at(slot))).weak


cdef int make_strong(ThreadFields state, int* slot, Flags flags) except -1:
    """Replaces a held step of a weakly typed double."""
    cdef Word8 word
    cdef int weak = slot[0]
    cdef CallFields call = call_on(lent.array_ops["cast"], slot, 1, {"dtype": FLOAT64}, flags)
    if read_word(state, weak, &word):
        slot[0] = record_result(state, call, &weak, 1, word.real)
    else:
        slot[0] = applied(state, call, &weak, 1)
    let_go(weak)
    return 0
