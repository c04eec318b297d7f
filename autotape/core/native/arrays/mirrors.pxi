# The functions and methods of `autotape.numpy`. `reference/arrays.py` lists the routes.

cdef enum Route:
    UFUNC, FUNCTION, METHOD, PLAIN_METHOD, VIEW, LAYOUT, ZEROS, ARRAY, ASARRAY, COPY
    COMPLEX_PART, NUMBER, READING

ROUTES = """
ufunc function method plain_method view layout zeros array asarray copy part number reading
""".split()
cdef dict COMPARISONS = {
    np.less: Py_LT, np.less_equal: Py_LE, np.equal: Py_EQ, np.not_equal: Py_NE, np.greater: Py_GT,
    np.greater_equal: Py_GE,
}


cdef class Mirror:
    cdef object general, in_numpy, subject
    cdef int route
    cdef Py_ssize_t max_args
    cdef dict templates, families  # See `traced_functions.pxi`.
    # Of a ufunc
    cdef object op, op_name
    cdef int arity, opcode, comparison
    cdef Loop loop  # On doubles
    cdef bint takes_doubles, is_power
    cdef bint selects  # Whether its result is an operand or its magnitude, whatever that is
    cdef uint32_t direct_types  # As bits, the dtypes on which it is its op
    cdef list scalar_calls

    def __init__(self, general, route, in_numpy, subject=None, max_args=64, op=None):
        self.general, self.route, self.in_numpy = general, ROUTES.index(route), in_numpy
        self.subject, self.max_args = in_numpy if subject is None else subject, max_args
        self.templates, self.families = {}, {}
        if self.route == UFUNC:
            self.arity, self.op = in_numpy.nin, op
            if op is not None and in_numpy.nout == 1:
                self.read_loops(in_numpy)
        elif self.route >= COMPLEX_PART:
            self.arity, self.op, self.scalar_calls = max_args, op, [None] * 4

    cdef int read_loops(self, ufunc) except -1:
        self.op_name, self.is_power = self.op.name, ufunc is np.power
        self.opcode, self.comparison = OPCODES.get(ufunc, IN_LOOP), COMPARISONS.get(ufunc, -1)
        self.selects = ufunc in (np.maximum, np.minimum, np.absolute, np.negative, np.positive)
        for code in "" if ufunc is np.floor_divide else "fdFD":  # Its op differs at infinities.
            if any([types.startswith(code * self.arity + "->") for types in ufunc.types]):
                self.direct_types |= 1 << np.dtype(code).num
        if ufunc.signature is None and self.arity <= 2:
            self.loop = loop_for("map", ufunc, (FLOAT64,) * ufunc.nargs)
            self.takes_doubles = self.loop.function != NULL or self.comparison >= 0
        self.scalar_calls = [None] * 8
        return 0

    @cython.final
    cdef inline CallFields scalar_call(self, int* operands, int exponent, Flags flags):
        cdef PyObject* x = spec_in(step_at(operands[0]))
        cdef PyObject* y = spec_in(step_at(operands[1])) if operands[1] else x
        cdef int weak_operands = (<SpecFields>x).weak + 2 * (<SpecFields>y).weak
        cdef int place = 3 + exponent if exponent else weak_operands
        cdef CallFields call = <CallFields>self.scalar_calls[place]
        if call is not None and call.settings is flags.settings:
            if <PyObject*>call.inputs[0] == x and <PyObject*>call.inputs[len(call.inputs) - 1] == y:
                return call
        call = self.scalar_calls[place] = self.call_on(operands, exponent, flags)
        return call

    @cython.final
    cdef inline CallFields call_on(self, int* operands, int exponent, Flags flags):
        if exponent:
            return call_on(lent.array_ops["integer_pow"], operands, 1, {"n": exponent}, flags)
        return call_on(self.op, operands, self.arity, None, flags)

    def __call__(self, *args, **kwargs):
        return call_mirror(self, args, kwargs)

    def as_function(self):
        def function(*args, **kwargs):
            return call_mirror(self, args, kwargs)

        return function


cdef inline object call_mirror(Mirror mirror, tuple args, dict kwargs):
    if mirror.route >= NUMBER:
        result = DECLINED if kwargs else call_python(mirror, args)
        return mirror.general(*args, **kwargs) if result is DECLINED else result
    cdef ThreadFields state = thread_state()
    if is_outside_transforms(state) and len(args) <= mirror.max_args:
        if not args:
            is_call = (
                mirror.route == FUNCTION and "out" not in kwargs and "overwrite_input" not in kwargs
            )
            result = run_numpy(mirror.in_numpy, args, kwargs, state) if is_call else DECLINED
        elif mirror.route == UFUNC and len(args) + len(kwargs) == mirror.arity + 1:
            out = args[mirror.arity] if len(args) > mirror.arity else kwargs.get("out")
            result = ufunc_into(mirror, args[: mirror.arity], out, state)
        elif not kwargs:
            result = take_route(mirror, args, None, state)
        elif "out" in kwargs or "overwrite_input" in kwargs or "like" in kwargs:
            result = DECLINED
        else:
            result = take_route(mirror, args, kwargs, state)
        if result is not DECLINED:
            return result
    return mirror.general(*args, **kwargs)


cdef object take_route(Mirror mirror, tuple args, dict kwargs, ThreadFields state):
    cdef int route = mirror.route
    first = unproxied(args[0])
    if route == UFUNC:
        if kwargs is not None or len(args) != mirror.arity or mirror.arity > 2:
            return DECLINED
        second = unproxied(args[len(args) - 1])
        if (result := on_numbers(mirror, first, second, False, state)) is not DECLINED:
            return result
    elif route == COMPLEX_PART:
        if type(first) is not lent.scalar_type or kwargs is not None:
            return DECLINED
        if (values := plain_values(<ArrayFields>first, state)) is not DECLINED:
            return of_numpy(mirror.in_numpy(values))
        is_complex = first.dtype.kind == "c"
        return apply_to_arrays(mirror.op, (first,), None, state) if is_complex else DECLINED
    elif route == VIEW:
        return view_by(mirror, first, args[1:], kwargs, state)
    elif route == LAYOUT or route == ZEROS:
        return on_layout(mirror, first, args[1:], kwargs, state)
    elif route == ARRAY or route == ASARRAY:
        return new_array_of(first, args[1:], kwargs, route == ARRAY, state)
    elif route != FUNCTION and type(first) is not lent.array_type:
        return DECLINED
    if (result := run_numpy(mirror.in_numpy, args, kwargs, state)) is not DECLINED:
        return result
    cdef Flags flags = recording_flags(state)
    if flags is None:
        return DECLINED
    if route == UFUNC:
        result = record_ufunc(mirror, first, second, False, state, flags)
        return in_numpys_order(mirror, result, args, None, state, flags)
    if route == COPY:
        return DECLINED if len(args) > 1 or kwargs else copy_of(<ArrayFields>first, state, flags)
    if route == PLAIN_METHOD:
        return DECLINED
    result = call_traced(mirror, args, kwargs, False, state, flags)
    return in_numpys_order(mirror, result, args, kwargs, state, flags)


cdef object ufunc_into(Mirror mirror, tuple args, out, ThreadFields state):
    if (
        type(out) is not lent.array_type
        or not is_writable(<ArrayFields>out)
        or len(args) != mirror.arity
    ):
        return DECLINED
    if mirror.in_numpy.nout != 1 or mirror.arity > 2:
        return DECLINED
    values = for_numpy(args, state, None, 0)
    if values is not DECLINED and plain_values(<ArrayFields>out, state) is not DECLINED:
        mirror.in_numpy(*values, out=for_numpy_to_write(<ArrayFields>out))
        return out
    cdef Flags flags = recording_flags(state)
    if flags is None or values is not DECLINED or is_foreign(<ArrayFields>out):
        return DECLINED
    result = record_ufunc(
        mirror, unproxied(args[0]), unproxied(args[len(args) - 1]), False, state, flags
    )
    return out if store_result(<ArrayFields>out, result, state, flags) else DECLINED


cdef bint store_result(ArrayFields array, result, ThreadFields state, Flags flags) except -1:
    """Writes what `record_ufunc` has just given over all of an array, if it fits as it is."""
    if (
        type(result) is not lent.array_type
        or result.shape != array.shape
        or result.dtype != array.dtype
    ):
        return False
    cdef int slot = (<ArrayFields>result).slot
    if array.view is not None:
        return store(array, view_of(array), slot, False, state, flags)
    (<ArrayFields>result).slot = 0
    replace_values(array, slot)
    return True


cdef object record_ufunc(Mirror mirror, x, y, bint is_operator, ThreadFields state, Flags flags):
    """Calls its op directly, if no operand needs a cast."""
    cdef int operands[2]
    cdef int at, exponent = 0, arity = mirror.arity
    cdef ElementInfo element = None, own
    cdef Number number
    cdef bint is_direct = True, has_weak_step = False
    if mirror.is_power and type(y) is int and 2 <= y <= 4:
        arity, exponent = 1, y
    elif type(x) is complex and is_strong_and_wide(y):  # Or each value would need a template
        x = COMPLEX128_SCALAR(x)
    elif type(y) is complex and is_strong_and_wide(x):
        y = COMPLEX128_SCALAR(y)
    operands[0] = operands[1] = 0
    try:
        for at in range(arity):
            operand = y if at else x
            if type(operand) is float:
                operand = float_tensor(operand, flags)
                operands[at] = held_if_plain((<TensorFields>operand).slot)
            elif type(operand) is int and read_number(operand, &number):
                operand = float_tensor(number.value, flags)
                operands[at] = held_if_plain((<TensorFields>operand).slot)
            elif is_direct:
                operands[at] = operand_slot(operand, state, flags)
                own = (<SpecFields>spec_in(step_at(operands[at]))).element if operands[at] else None
                if own is weak_double.element:
                    has_weak_step = True
                elif own is None or own.weak or element is not None and own is not element:
                    is_direct = False
                else:
                    element = own
        if (
            is_direct
            and element is not None
            and mirror.direct_types >> min(element.type_number, 31) & 1
        ):
            if element is double_element or not has_weak_step:
                call = mirror.call_on(operands, exponent, flags)
                return array_of_slot(applied(state, call, operands, arity), True)
    finally:
        let_all_go(operands, 2)
    if mirror.is_power and is_operator and is_direct and element is None:
        return DECLINED  # The power of two Python floats may be complex.
    return call_traced(mirror, (x, y)[: mirror.arity], None, is_operator, state, flags)


cdef inline bint is_strong_and_wide(x) except -1:
    """Whether it is recorded, and makes a Python complex beside it a complex128."""
    cdef int slot = tensor_slot(<ArrayFields>x) if is_array(x) else 0
    return slot and not is_weak_step(slot) and (x.dtype is FLOAT64 or x.dtype is COMPLEX128)


cdef object apply_to_arrays(op, tuple operands, dict attrs, ThreadFields state):
    """`on_mutables`, for one of autotape's own ops on nothing but arrays."""
    cdef int slots[MAX_OPERANDS]
    cdef int count = 0
    cdef Flags flags = recording_flags(state)
    if flags is None or len(operands) > MAX_OPERANDS or not all([is_array(x) for x in operands]):
        return DECLINED
    try:
        for x in operands:
            slots[count] = array_slot(<ArrayFields>x, state, flags)
            count += 1
            if slots[count - 1] == 0:
                return DECLINED
        call = call_on(op, slots, count, attrs, flags)
        if (
            call.multiple
            or not call.is_loggable
            or call.is_placed
            or (<SpecFields>call.outputs[0]).weak
        ):
            return DECLINED
        return array_of_slot(applied(state, call, slots, count), True)
    finally:
        let_all_go(slots, count)


cdef object view_by(Mirror mirror, array, tuple rest, dict kwargs, ThreadFields state):
    """`views.viewing`, if the result is a view."""
    if type(array) is not lent.array_type or (rest := for_numpy_in_tuple(rest, state)) is None:
        return DECLINED
    if kwargs is not None and for_numpy(kwargs, state, None, 0) is DECLINED:
        return DECLINED
    cdef cnp.ndarray layout = layout_of(<ArrayFields>array)
    cdef cnp.ndarray memory = <cnp.ndarray>(<ArrayFields>array).storage._memory
    if kwargs is None:
        result = mirror.in_numpy(layout, *rest)
    else:
        result = mirror.in_numpy(layout, *rest, **for_numpy(kwargs, state, None, 0))
    if result is layout:
        return array
    if type(result) is not cnp.ndarray:
        return DECLINED
    cdef npy_intp offset = cnp.PyArray_BYTES(<cnp.ndarray>result) - cnp.PyArray_BYTES(memory)
    if 0 <= offset < cnp.PyArray_NBYTES(memory):
        return viewed(<ArrayFields>array, <cnp.ndarray>result)
    if tensor_slot(<ArrayFields>array) == 0 and cnp.PyArray_SIZE(<cnp.ndarray>result):
        return of_numpy(result)  # NumPy had to copy, and the layout has the values.
    return DECLINED


cdef inline tuple for_numpy_in_tuple(tuple items, ThreadFields state):
    values = for_numpy(items, state, None, 0) if items else items
    return None if values is DECLINED else <tuple>values


cdef object on_layout(Mirror mirror, first, tuple rest, dict kwargs, ThreadFields state):
    """For a function that gives a new array or Python's values, and reads no array's elements."""
    if (
        mirror.route == LAYOUT
        and type(first) is lent.array_type
        and tensor_slot(<ArrayFields>first)
    ):
        first = layout_of(<ArrayFields>first)
    result = run_numpy(mirror.in_numpy, (first, *rest), kwargs, state)
    if type(result) is lent.array_type and mirror.subject is np.zeros:
        if (<ArrayFields>result).storage is not None or (
            cnp.PyArray_NBYTES(<cnp.ndarray>(<ArrayFields>result).memory) > MAX_COPIED_BYTES
        ):
            storage_of(<ArrayFields>result).is_zero = True
    return result


cdef object copy_of(ArrayFields array, ThreadFields state, Flags flags):
    cdef int slot = array_slot(array, state, flags)
    if slot == 0:
        return DECLINED
    try:
        replace_by(state, "identity", &slot, None, flags)
    except BaseException:
        let_go(slot)
        raise
    return array_of_slot(slot, False)


cdef object numpy_array = np.array, COMPLEX128 = np.dtype(np.complex128)


cdef object new_array_of(source, tuple rest, dict kwargs, bint copies, ThreadFields state):
    """`conversion.array`, if at most a dtype is given."""
    if (
        len(rest) + (0 if kwargs is None else len(kwargs)) > 1
        or kwargs is not None and "dtype" not in kwargs
    ):
        return DECLINED
    dtype = rest[0] if rest else None if kwargs is None else kwargs["dtype"]
    cdef bint keeps_dtype = (
        type(source) is lent.array_type and (dtype is None or source.dtype == dtype)
    )
    if keeps_dtype and not copies:
        return source
    if type(source) is cnp.ndarray and not copies:
        return DECLINED
    if (values := for_numpy(source, state, None, 1)) is not DECLINED:
        return of_numpy(numpy_array(values) if dtype is None else numpy_array(values, dtype))
    cdef Flags flags = recording_flags(state)
    if flags is None:
        return DECLINED
    if keeps_dtype and ((<ArrayFields>source).view is None or (<ArrayFields>source).view.ndim < 2):
        return copy_of(<ArrayFields>source, state, flags)
    if type(source) is not list and type(source) is not tuple:
        return DECLINED
    cdef ElementInfo element = double_element
    if dtype is not None and FLOAT64 != dtype:
        if COMPLEX128 != dtype:
            return DECLINED
        element = element_of(COMPLEX128)
    cdef int slot = stack_slot(tuple(source), element, state, flags, 0)
    return array_of_slot(slot, False) if slot else DECLINED


cdef int stack_slot(
    tuple rows, ElementInfo element, ThreadFields state, Flags flags, int depth
) except -1:
    """For values of one shape, of which one is recorded. Gives a held slot, or 0."""
    cdef int at, count = len(rows)
    cdef Slots parts = Slots(count)
    if count == 0 or depth > MAX_DEPTH:
        return 0
    try:
        for at in range(count):
            row = unproxied(rows[at])
            if type(row) is list or type(row) is tuple:
                parts.items[at] = stack_slot(tuple(row), element, state, flags, depth + 1)
            else:
                parts.items[at] = value_slot(row, element, element.is_complex, state, flags)
            if parts.items[at] == 0:
                return 0
            spec = <SpecFields>spec_in(step_at(parts.items[at]))
            if (
                spec.shape != (<SpecFields>spec_in(step_at(parts.items[0]))).shape
                or spec.host_scalar
            ):
                return 0
        call = call_on(lent.array_ops["stack"], parts.items, count, None, flags)
        return applied(state, call, parts.items, count)
    finally:
        let_all_go(parts.items, count)
