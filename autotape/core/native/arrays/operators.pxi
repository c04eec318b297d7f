# Python's operators on arrays, scalars and proxies. They take the classes' C slots, and leave their
# methods, such as `__add__`, as the general forms to fall back on.

cdef enum Operator:
    # The six comparisons come first, under Python's own numbers.
    SUM = 6, DIFFERENCE, PRODUCT_OF, QUOTIENT, MATRIX_PRODUCT, POWER, FLOORED, REMAINDER
    BOTH, EITHER, NEGATIVE, POSITIVE, MAGNITUDE, INVERSE

cdef list ARRAY_OPERATORS = """
lt le eq ne gt ge add sub mul truediv matmul pow floordiv mod and or neg pos abs invert
""".split()
cdef list operator_mirrors = []
cdef list in_numpy = [getattr(operator, f"__{name}__") for name in ARRAY_OPERATORS]
cdef list in_place_in_numpy = [getattr(operator, f"__i{name}__", None) for name in ARRAY_OPERATORS]
cdef list method_names = [
    (f"__{name}__", f"__r{name}__", f"__i{name}__") for name in ARRAY_OPERATORS
]


cdef inline bint is_ours(x) noexcept:
    return is_array(x) or type(x) is lent.proxy_type


cdef inline bint is_number_or_array(x) noexcept:
    """Whether it leaves an operator to the array beside it."""
    kind = type(x)
    if is_array(x) or kind is float or kind is int or kind is cnp.ndarray:
        return True
    return kind is complex or kind is bool or isinstance(x, cnp.number) or is_numpys_bool(x)


cdef inline bint is_only_scaled(result, x, y, ThreadFields state) noexcept:
    """`host.is_only_scaled`."""
    if type(result) is not cnp.ndarray and type(result) is not lent.array_type or state.recorders:
        return False
    return type(x) is not lent.array_type and type(y) is not lent.array_type


cdef inline object try_operator(int number, x, y, ThreadFields state):
    """For operands with no proxies. A unary operator gets its operand twice."""
    cdef Mirror mirror = <Mirror>operator_mirrors[number]
    if (result := on_numbers(mirror, x, y, True, state)) is not DECLINED:
        return result
    if not (is_number_or_array(x) and is_number_or_array(y)):
        return DECLINED
    a = plain_values(<ArrayFields>x, state) if is_array(x) else x
    b = plain_values(<ArrayFields>y, state) if is_array(y) else y
    if a is not DECLINED and b is not DECLINED:
        result = in_numpy[number](a) if number >= NEGATIVE else in_numpy[number](a, b)
        return result if is_only_scaled(result, x, y, state) else of_numpy(result)
    cdef Flags flags = recording_flags(state)
    if flags is None:
        return DECLINED
    result = record_ufunc(mirror, x, y, True, state, flags)
    if type(result) is not lent.array_type or rank_of(<ArrayFields>result) < 2:
        return result
    operands = (x,) if number >= NEGATIVE else (x, y)
    return ordered_result(mirror, <ArrayFields>result, operands, None, state, flags)


cdef object operate_on_arrays(int number, x, y):
    cdef ThreadFields state = thread_state()
    if is_outside_transforms(state):
        result = try_operator(number, unproxied(x), unproxied(y), state)
        if result is not DECLINED:
            has_array = is_array(x) or is_array(y)
            return (
                result if has_array and not is_only_scaled(result, x, y, state) else proxied(result)
            )
    result = NotImplemented
    if is_ours(x):
        method = getattr(type(x), method_names[number][0])
        result = method(x) if number >= NEGATIVE else method(x, y)
    if result is NotImplemented and number >= SUM and is_ours(y) and type(y) is not type(x):
        return getattr(type(y), method_names[number][1])(y, x)
    return result


cdef object operate_in_place(int number, target, other):
    cdef ThreadFields state = thread_state()
    array, y = unproxied(target), unproxied(other)
    if type(array) is lent.scalar_type:
        return NotImplemented
    if is_outside_transforms(state) and is_writable(<ArrayFields>array) and is_number_or_array(y):
        if update_array(number, <ArrayFields>array, y, state):
            return target
    return getattr(type(target), method_names[number][2])(target, other)


cdef bint update_array(int number, ArrayFields array, y, ThreadFields state) except -1:
    values = plain_values(<ArrayFields>y, state) if is_array(y) else y
    if values is not DECLINED and plain_values(array, state) is not DECLINED:
        in_place_in_numpy[number](for_numpy_to_write(array), values)
        return True
    cdef Flags flags = recording_flags(state)
    cdef int slot = 0
    if flags is None or number == MATRIX_PRODUCT or is_foreign(array):
        return False
    try:
        if number <= DIFFERENCE and array.view is not None and cnp.PyArray_ISFLOAT(array.view):
            slot = value_slot(y, element_of(array.view.descr), False, state, flags)
        if slot:  # Adding to a part reads nothing, and its gradient writes nothing.
            if number == DIFFERENCE:
                replace_by(state, "negative", &slot, None, flags)
            return store(array, view_of(array), slot, True, state, flags)
        result = record_ufunc(<Mirror>operator_mirrors[number], array, y, True, state, flags)
        return store_result(array, result, state, flags)
    finally:
        let_all_go(&slot, 1)


cdef dict general_getitem = {}


def getitem(x, index):
    return array_item(x, index)


cdef object array_item(x, index):
    cdef ThreadFields state = thread_state()
    array = unproxied(x)
    if type(array) is lent.array_type and is_outside_transforms(state):
        if (result := get_item(<ArrayFields>array, index, state)) is not DECLINED:
            return result if array is x else proxied(result)
    return general_getitem[type(x)](x, index)


cdef int set_array_item(x, index, PyObject* value) except -1:
    cdef ThreadFields state = thread_state()
    array = unproxied(x)
    if value == NULL:
        raise ValueError("cannot delete array elements")
    if type(array) is not lent.array_type or not is_outside_transforms(state) or not set_item(
        <ArrayFields>array, index, unproxied(<object>value), state
    ):
        type(x).__setitem__(x, index, <object>value)
    return 0


cdef Py_ssize_t array_length(x) except -1:
    shape = unproxied(x).shape
    return shape[0] if shape else type(x).__len__(x)


cdef Py_ssize_t scalar_length(x) except -1:
    """Its `__len__` is None, so that it is not Sized, and calling that would say nothing useful."""
    raise TypeError("len() of unsized object")


@cython.final
cdef class Rows:
    """Iterates over an array's first axis."""

    cdef object array
    cdef Py_ssize_t position, length

    def __iter__(self):
        return self

    def __next__(self):
        if self.position == self.length:
            raise StopIteration
        self.position += 1
        return array_item(self.array, self.position - 1)


cdef object iterate_array(x):
    cdef Rows rows = Rows.__new__(Rows)
    rows.array, rows.length = x, array_length(x)
    return rows


cdef int is_array_true(x) except -1:
    cdef ThreadFields state = thread_state()
    cdef Word8 word
    cdef int slot
    if is_outside_transforms(state):
        if (values := plain_values(<ArrayFields>unproxied(x), state)) is not DECLINED:
            return bool(values)
        slot = tensor_slot(<ArrayFields>unproxied(x))
        if slot and is_boolean(slot) and computes_at_once(state) and read_word(state, slot, &word):
            return word.bytes[0] != 0
    return type(x).__bool__(x)


cdef inline bint is_boolean(int slot) noexcept:
    cdef PyObject* spec = spec_in(step_at(slot))
    if not (<SpecFields>spec).is_plain or (<SpecFields>spec).ndim:
        return False
    return (<SpecFields>spec).element.type_number == cnp.NPY_BOOL


cdef object array_as_float(x):
    cdef Number number
    if read_number(unproxied(x), &number) and number.slot == 0 and thread_state().trace is None:
        return number.value
    return type(x).__float__(x)


cdef object array_as_int(x):
    cdef ThreadFields state = thread_state()
    cdef Number number
    if is_outside_transforms(state) and read_number(unproxied(x), &number):
        if number.slot == 0:
            return int(<object>number.value)
        if computes_at_once(state) and fetch_number(state, &number):
            for tape in state.recorders:
                note_exit_of(<Nodes>tape, lent.export, &number.slot, 1, "")
            return int(<object>number.value)
    return type(x).__int__(x)


cdef dict mirrored_ufuncs = {}


def array_ufunc(self, ufunc, method, *inputs, **options):
    """NumPy's scalars and arrays come this way when they are an operator's left operand."""
    cdef ThreadFields state = thread_state()
    if (
        method == "__call__"
        and not options
        and 0 < len(inputs) <= 2
        and is_outside_transforms(state)
    ):
        x, y = inputs[0], inputs[len(inputs) - 1]
        has_array = is_array(x) or is_array(y)
        if (
            is_number_or_array(unproxied(x))
            and is_number_or_array(unproxied(y))
            and (has_array or state.recorders)
        ):
            if (mirror := mirrored_ufuncs.get(ufunc)) is None:
                mirror = mirrored_ufuncs[ufunc] = lent.ufunc_for(ufunc)
            if (result := take_route(<Mirror?>mirror, inputs, None, state)) is not DECLINED:
                if has_array or type(result) is not tuple:
                    if has_array and is_only_scaled(result, x, y, state):
                        return (
                            plain_values(<ArrayFields>result, state) if is_array(result) else result
                        )
                    return result if has_array else proxied(result)
    return lent.operand_type.__array_ufunc__(self, ufunc, method, *inputs, **options)


cdef object array_add(x, y): return operate_on_arrays(SUM, x, y)
cdef object array_subtract(x, y): return operate_on_arrays(DIFFERENCE, x, y)
cdef object array_multiply(x, y): return operate_on_arrays(PRODUCT_OF, x, y)
cdef object array_divide(x, y): return operate_on_arrays(QUOTIENT, x, y)
cdef object array_matmul(x, y): return operate_on_arrays(MATRIX_PRODUCT, x, y)
cdef object array_floor_divide(x, y): return operate_on_arrays(FLOORED, x, y)
cdef object array_remainder(x, y): return operate_on_arrays(REMAINDER, x, y)
cdef object array_and(x, y): return operate_on_arrays(BOTH, x, y)
cdef object array_or(x, y): return operate_on_arrays(EITHER, x, y)
cdef object array_negative(x): return operate_on_arrays(NEGATIVE, x, x)
cdef object array_positive(x): return operate_on_arrays(POSITIVE, x, x)
cdef object array_absolute(x): return operate_on_arrays(MAGNITUDE, x, x)
cdef object array_invert(x): return operate_on_arrays(INVERSE, x, x)
cdef object array_compare(x, y, int comparison): return operate_on_arrays(comparison, x, y)
cdef object array_add_in_place(x, y): return operate_in_place(SUM, x, y)
cdef object array_subtract_in_place(x, y): return operate_in_place(DIFFERENCE, x, y)
cdef object array_multiply_in_place(x, y): return operate_in_place(PRODUCT_OF, x, y)
cdef object array_divide_in_place(x, y): return operate_in_place(QUOTIENT, x, y)


cdef object array_power(x, y, modulus):
    return operate_on_arrays(POWER, x, y) if modulus is None else NotImplemented


ctypedef void* Slot

cdef extern from *:
    ctypedef struct PyNumberMethods:
        Slot nb_add, nb_subtract, nb_multiply, nb_true_divide, nb_matrix_multiply, nb_power
        Slot nb_floor_divide, nb_remainder, nb_and, nb_or, nb_negative, nb_absolute, nb_invert
        Slot nb_inplace_add, nb_inplace_subtract, nb_inplace_multiply, nb_inplace_true_divide
        Slot nb_positive, nb_bool, nb_float, nb_int
    ctypedef struct PyMappingMethods:
        Slot mp_length, mp_subscript, mp_ass_subscript
    ctypedef struct PySequenceMethods:
        Slot sq_length
    ctypedef struct TypeSlots "PyTypeObject":
        PyNumberMethods* tp_as_number
        PyMappingMethods* tp_as_mapping
        PySequenceMethods* tp_as_sequence
        Slot tp_dealloc, tp_richcompare, tp_iter


cdef void take_slots(TypeSlots* kind, bint is_writable) noexcept:
    cdef PyNumberMethods* number = kind.tp_as_number
    number.nb_add, number.nb_subtract = <void*>array_add, <void*>array_subtract
    number.nb_multiply, number.nb_true_divide = <void*>array_multiply, <void*>array_divide
    number.nb_matrix_multiply, number.nb_power = <void*>array_matmul, <void*>array_power
    number.nb_floor_divide, number.nb_remainder = <void*>array_floor_divide, <void*>array_remainder
    number.nb_and, number.nb_or = <void*>array_and, <void*>array_or
    number.nb_positive, number.nb_invert = <void*>array_positive, <void*>array_invert
    number.nb_negative, number.nb_absolute = <void*>array_negative, <void*>array_absolute
    number.nb_bool, number.nb_float = <void*>is_array_true, <void*>array_as_float
    number.nb_int = <void*>array_as_int
    kind.tp_richcompare = <void*>array_compare
    if is_writable:
        number.nb_inplace_add = <void*>array_add_in_place
        number.nb_inplace_subtract = <void*>array_subtract_in_place
        number.nb_inplace_multiply = <void*>array_multiply_in_place
        number.nb_inplace_true_divide = <void*>array_divide_in_place
        kind.tp_as_mapping.mp_subscript = <void*>array_item
        kind.tp_as_mapping.mp_ass_subscript = <void*>set_array_item
        kind.tp_as_mapping.mp_length = kind.tp_as_sequence.sq_length = <void*>array_length
        kind.tp_iter = <void*>iterate_array
    else:
        kind.tp_as_mapping.mp_length = kind.tp_as_sequence.sq_length = <void*>scalar_length


def bind_array_operators(mirrors):
    global double_element, strong_double, weak_double, as_number
    as_number = Mirror(None, "number", float, None, 1, lent.array_ops["as_number"])
    double_element = element_info(FLOAT64, False)
    strong_double = spec_on_host((), double_element)
    weak_double = spec_on_host((), element_info(FLOAT64, True))
    operator_mirrors[:] = [<Mirror?>mirrors[name] for name in ARRAY_OPERATORS]
    for kind in (lent.array_type, lent.proxy_type):
        # CPython would skip the slot, and call a `__getitem__` that is a Python function.
        general_getitem[kind], kind.__getitem__ = kind.__getitem__, getitem
    for kind in (lent.array_type, lent.scalar_type, lent.proxy_type):
        kind.__array_ufunc__ = array_ufunc
        take_slots(<TypeSlots*>kind, kind is not lent.scalar_type)
        (<TypeSlots*>kind).tp_dealloc = <void*>free_array
    (<TypeSlots*>lent.proxy_type).tp_dealloc = <void*>free_proxy
