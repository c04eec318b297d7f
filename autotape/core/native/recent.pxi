# The calls made lately, by what they were asked for with. A hit costs a few comparisons, where
# finding a call by its key builds a tuple, and an op's Python function takes longer still.

cdef enum:
    RECENT_CALLS = 4096
    MAX_DEPTH = 4


@cython.final
cdef class RecentCall:
    cdef object subject  # An op, or a function that picks one
    cdef object arguments, keywords  # All but the tensors
    cdef CallFields call
    cdef tuple numbers  # The Python ints that the function passed as further operands


cdef list recent_calls = [None] * RECENT_CALLS


cdef inline uint64_t mixed(uint64_t state, uint64_t word) noexcept:
    return (state + word + (state >> 29)) * <uint64_t>0x9E3779B97F4A7C15ULL | 1


cdef uint64_t plain_hash(value, uint64_t state, int depth) noexcept:
    """0 unless it is made of ints, booleans, strings, dtypes, None, Ellipsis, tuples and slices."""
    cdef int overflow
    cdef Py_ssize_t at
    if type(value) is int:
        state = mixed(state, PyLong_AsLongLongAndOverflow(value, &overflow))
        return 0 if overflow else state
    if value is None or value is Ellipsis or type(value) is bool or type(value) is str:
        return mixed(state, <uintptr_t><PyObject*>value)
    if depth == MAX_DEPTH:
        return 0
    if isinstance(value, tuple):
        for at in range(PyTuple_GET_SIZE(value)):
            if (state := plain_hash(<object>PyTuple_GET_ITEM(value, at), state, depth + 1)) == 0:
                break
        return state
    if type(value) is slice:
        for item in ((<slice>value).start, (<slice>value).stop, (<slice>value).step):
            if (state := plain_hash(item, state, MAX_DEPTH)) == 0:
                break
        return state
    if type(value) is dict and depth == 0:
        for item in (<dict>value).values():
            if (state := plain_hash(item, state, 1)) == 0:
                break
        return state
    return mixed(state, <uintptr_t><PyObject*>value) if isinstance(value, cnp.dtype) else 0


cdef bint are_same(a, b) except -1:
    """For values that have a `plain_hash`. Unlike `==`, it tells 1 from True."""
    cdef Py_ssize_t at
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, tuple):
        if PyTuple_GET_SIZE(a) != PyTuple_GET_SIZE(b):
            return False
        for at in range(PyTuple_GET_SIZE(a)):
            if not are_same(<object>PyTuple_GET_ITEM(a, at), <object>PyTuple_GET_ITEM(b, at)):
                return False
        return True
    if type(a) is slice:
        return are_same(a.start, b.start) and are_same(a.stop, b.stop) and are_same(a.step, b.step)
    if type(a) is dict:
        for name, item in (<dict>a).items():
            if not are_same(item, (<dict>b).get(name, a)):
                return False
        return len(<dict>a) == len(<dict>b)
    return a == b


cdef inline Py_ssize_t place_of(subject, PyObject* x, PyObject* y, arguments, keywords) noexcept:
    """-1 if the arguments cannot be remembered."""
    cdef uint64_t state = mixed(<uintptr_t><PyObject*>subject, 3 * <uintptr_t>x + 7 * <uintptr_t>y)
    if arguments is not None:
        state = plain_hash(arguments, state, 0)
    if keywords is not None and state:
        state = plain_hash(keywords, state, 0)
    return (state >> 40) % RECENT_CALLS if state else -1


cdef inline int remember(
    Py_ssize_t place, subject, arguments, dict keywords, CallFields call, tuple numbers
) except -1:
    cdef RecentCall recent
    if place >= 0 and call.is_inert:  # Any other call could keep a user's objects alive.
        recent = RecentCall.__new__(RecentCall)
        recent.subject, recent.arguments, recent.call = subject, arguments, call
        recent.keywords, recent.numbers = None if keywords is None else keywords.copy(), numbers
        hide_from_gc(recent)
        recent_calls[place] = recent
    return 0


cdef inline CallFields recent_call(op, PyObject* x, PyObject* y, dict attrs, Flags flags):
    """The call of an op on one or two operands. `y` is NULL if there is one."""
    cdef Py_ssize_t place = place_of(op, x, y, None, attrs)
    cdef RecentCall recent = <RecentCall>recent_calls[max(place, 0)]
    cdef CallFields call
    if place >= 0 and recent is not None and recent.subject is op:
        call = recent.call
        if call.settings is flags.settings and <PyObject*>call.inputs[0] == x:
            if len(call.inputs) == 1 if y == NULL else (
                len(call.inputs) == 2 and <PyObject*>call.inputs[1] == y
            ):
                if recent.keywords is attrs or are_same(attrs, recent.keywords):
                    return call
    call = call_for(op, (<object>x,) if y == NULL else (<object>x, <object>y), attrs, flags)
    remember(place, op, None, attrs, call, None)
    return call


def remembering(picker):
    def function(*arguments, **keywords):
        return call_picker(picker, arguments, keywords if keywords else None)

    return function


cdef object call_picker(picker, tuple arguments, dict keywords):
    cdef ThreadFields state = thread_state()
    cdef Py_ssize_t place = -1
    cdef TensorFields x
    cdef RecentCall recent
    if arguments and state.trace is None:
        first, rest = arguments[0], arguments[1:]
        if type(first) is lent.tensor_type or type(first) is lent.variable_type:
            spec = first._spec
            place = place_of(picker, <PyObject*>spec, NULL, rest, keywords)
    if place < 0:
        return picker(*arguments) if keywords is None else picker(*arguments, **keywords)
    x = first if type(first) is lent.tensor_type else read_variable(first, state)
    recent = <RecentCall>recent_calls[place]
    if recent is not None and recent.subject is picker and recent.call.inputs[0] is x._spec:
        if is_asked_alike(recent, rest, keywords, state):
            return apply_to_numbers(state, recent.call, x, recent.numbers)
    # If the op has no attribute that holds sizes, the choice holds for all of that dtype and rank.
    cdef PyObject* element = <PyObject*>x._spec.element
    cdef Py_ssize_t family_place = place_of(picker, element, element + x._spec.ndim, rest, keywords)
    cdef PyObject* spec_pointer = <PyObject*>x._spec
    recent = <RecentCall>recent_calls[family_place]
    if recent is not None and recent.subject is picker and serves_any_size(recent):
        if (
            are_of_one_family(x._spec, recent.call.inputs[0])
            and is_asked_alike(recent, rest, keywords, state)
        ):
            if (call := sized_call(recent.call.kernel, &spec_pointer, 1, NULL)) is not None:
                remember(place, picker, rest, keywords, call, ())
                return apply_call(state, call, &x.slot, 1)
    cdef LogSteps log = state.log
    cdef Py_ssize_t calls = log.calls
    result = picker(x, *rest) if keywords is None else picker(x, *rest, **keywords)
    if state.log is log and log.calls == calls + 1 and type(result) is lent.tensor_type:
        numbers = further_numbers(step_of(result), x)
        if numbers is not None:
            call = <CallFields>step_of(result).what
            remember(place, picker, rest, keywords, call, numbers)
            remember(family_place, picker, rest, keywords, call, numbers)
    return result


cdef inline bint is_asked_alike(
    RecentCall recent, tuple rest, dict keywords, ThreadFields state
) except -1:
    if not (are_same(rest, recent.arguments) and are_same(keywords, recent.keywords)):
        return False
    return recent.call.settings is exact_flags(state).settings


cdef inline bint serves_any_size(RecentCall recent) noexcept:
    cdef Kernel kernel = recent.call.kernel
    return (
        kernel is not None
        and not recent.numbers
        and (kernel.kind == ELEMENTWISE or kernel.kind == REDUCTION)
    )


cdef tuple further_numbers(Step* step, TensorFields x):
    """None unless it is a pending call on `x` and Python ints."""
    cdef list numbers = []
    cdef Step* operand
    cdef int at
    if step.state != PENDING or not step.flags & HAS_CALL or not 0 < arity_of(step) <= MAX_RANK:
        return None
    if operands_of(step)[0] != x.slot:
        return None
    for at in range(1, arity_of(step)):
        operand = step_at(operands_of(step)[at])
        if operand.state != OBJECT or type(<object>operand.value.object) is not int:
            return None
        numbers.append(<object>operand.value.object)
    return tuple(numbers)


cdef object apply_to_numbers(ThreadFields state, CallFields call, TensorFields x, tuple numbers):
    cdef int slots[MAX_RANK]
    cdef int count = 1
    slots[0] = x.slot
    try:
        for number in numbers:
            slots[count] = step_with(<SpecFields>call.inputs[count], number)
            step_at(slots[count]).flags |= GIVEN
            count += 1
        return apply_call(state, call, slots, count)
    finally:
        let_all_go(slots + 1, count - 1)
