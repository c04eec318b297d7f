# Hands arrays to NumPy, and takes its results back, when no gradient could be lost. See `host.py`.

cdef object DECLINED = object()  # A shortcut's answer when it leaves a call to Python
cdef type FLOAT64_SCALAR = np.float64, INT64_SCALAR = np.int64
cdef type FLOAT32_SCALAR = np.float32, COMPLEX128_SCALAR = np.complex128

cdef extern from "numpy/arrayscalars.h":
    """
    #define double_in(scalar) PyArrayScalar_VAL(scalar, Double)
    #define int64_in(scalar) PyArrayScalar_VAL(scalar, Int64)
    """
    double double_in(object)
    int64_t int64_in(object)


cdef inline bint is_outside_transforms(ThreadFields state) noexcept:
    """In a trace or a batch, or while a tape is paused, Python must hear of what arrays do."""
    return state.trace is None and not state.open_axes and not state.paused


cdef inline object plain_values(ArrayFields array, ThreadFields state):
    """NumPy's array or scalar of its values."""
    cdef StorageFields storage = array.storage
    if storage is None:
        if array.slot:
            return DECLINED
        return boxed_double(array.number) if array.memory is None else array.memory
    if storage.tensor is not None and (recording_threads or not storage._is_copied):
        return DECLINED
    if array.view is not None:
        return view_of(array)
    if type(array) is lent.scalar_type and type(storage._memory) is cnp.ndarray:
        return storage._memory[()]
    return storage._memory


cdef inline bint is_leaf(x) noexcept:
    """Whether it holds no array of ours, and no code that could use one."""
    kind = type(x)
    if kind is int or kind is float or kind is slice or x is None or kind is bool or kind is str:
        return True
    if kind is cnp.ndarray:
        return cnp.PyArray_TYPE(<cnp.ndarray>x) != cnp.NPY_OBJECT
    return (
        x is Ellipsis
        or kind is complex
        or kind is range
        or isinstance(x, (cnp.generic, cnp.dtype, type))
    )


cdef object for_numpy(x, ThreadFields state, list pairs, int depth):
    """`values_of`. If `pairs` is given, it gets each array with what NumPy gets for it."""
    x = unproxied(x)
    if is_array(x):
        values = plain_values(<ArrayFields>x, state)
    elif is_leaf(x):
        values = x
    elif (type(x) is tuple or type(x) is list) and depth < MAX_DEPTH:
        items = []
        for item in x:
            if (item := for_numpy(item, state, pairs, depth + 1)) is DECLINED:
                return DECLINED
            items.append(item)
        return tuple(items) if type(x) is tuple else items
    elif type(x) is dict and depth == 0:
        values = {}
        for name, item in (<dict>x).items():
            if (item := for_numpy(item, state, pairs, 1)) is DECLINED:
                return DECLINED
            values[name] = item
        return values
    else:
        return DECLINED
    if pairs is not None and type(values) is cnp.ndarray:
        pairs.append((x, values))
    return values


cdef inline object of_numpy(values):
    """`array.of_numpy`."""
    cdef ArrayFields array
    if type(values) is FLOAT64_SCALAR:
        return scalar_of(double_in(values))
    if type(values) is COMPLEX128_SCALAR or type(values) is FLOAT32_SCALAR:
        array = <ArrayFields>blank(&blank_arrays, lent.scalar_type)
        array.memory = values
        return array
    if type(values) is not cnp.ndarray:
        is_exact = isinstance(values, cnp.integer) or is_numpys_bool(values)
        return values if is_exact else lent.of_numpy(values)
    if not is_tensor_dtype(<cnp.ndarray>values):
        return lent.of_numpy(values)
    if cnp.PyArray_BASE(<cnp.ndarray>values) != NULL:
        values = cnp.PyArray_NewCopy(<cnp.ndarray>values, cnp.NPY_KEEPORDER)
    if cnp.PyArray_ISCARRAY(<cnp.ndarray>values):
        array = <ArrayFields>blank(&blank_arrays, lent.array_type)
        array.memory = values
    elif cnp.PyArray_ISFARRAY(<cnp.ndarray>values):
        array = <ArrayFields>blank(&blank_arrays, lent.array_type)
        array.memory = values.T
        array.memory, array.view = storage_of(array)._memory, <cnp.ndarray>values
    else:
        return lent.of_numpy(values)
    return array


cdef object run_numpy(function, tuple args, dict kwargs, ThreadFields state):
    """`host.run_numpy`, if every operand is plain."""
    cdef list pairs
    if (values := for_numpy(args, state, None, 0)) is DECLINED:
        return DECLINED
    if kwargs is None:
        result = function(*values)
    elif (named := for_numpy(kwargs, state, None, 0)) is DECLINED:
        return DECLINED
    else:
        result = function(*values, **named)
    if type(result) is cnp.ndarray:
        if (
            cnp.PyArray_BASE(<cnp.ndarray>result) == NULL
            and reference_count(<PyObject*>result) == 1
        ):
            return of_numpy(result)
    elif not isinstance(result, (tuple, list, cnp.ndarray)):
        return of_numpy(result)
    pairs = []
    for_numpy(args, state, pairs, 0)
    for_numpy(kwargs, state, pairs, 0)
    return lent.adopted(result, pairs)


cdef inline bint is_writable(ArrayFields array) noexcept:
    return array.view is None or cnp.PyArray_ISWRITEABLE(array.view)


cdef inline cnp.ndarray for_numpy_to_write(ArrayFields array):
    """`Array._for_numpy_to_write`, of a writable array that has `plain_values`."""
    cdef StorageFields storage = array.storage
    if storage is None:
        return <cnp.ndarray>array.memory
    note_write(storage)
    storage.tensor = None
    if storage.lease is not None:
        storage._reclaim()
    return <cnp.ndarray>storage._memory if array.view is None else view_of(array)
