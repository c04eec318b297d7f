# The inner loops that NumPy does not publish: copying, selecting and casting.

ctypedef fused Word:
    uint8_t
    uint16_t
    uint32_t
    uint64_t

ctypedef fused Source:
    uint8_t
    int32_t
    int64_t
    float
    double

ctypedef fused Target:
    int32_t
    int64_t
    float
    double


cdef void copy_elements(char** data, npy_intp* size, npy_intp* steps, void* width) noexcept nogil:
    cdef npy_intp at, itemsize = <uintptr_t>width
    if steps[0] == itemsize and steps[1] == itemsize:
        memcpy(data[1], data[0], size[0] * itemsize)
    elif itemsize == 4:
        convert(<int32_t*>data[0], <int32_t*>data[1], size[0], steps)
    elif itemsize == 8:
        convert(<int64_t*>data[0], <int64_t*>data[1], size[0], steps)
    elif itemsize == 16:
        for at in range(size[0]):
            memcpy(data[1] + at * steps[1], data[0] + at * steps[0], 16)
    else:
        for at in range(size[0]):
            memcpy(data[1] + at * steps[1], data[0] + at * steps[0], itemsize)


cdef inline void convert(Source* x, Target* out, npy_intp size, npy_intp* steps) noexcept nogil:
    cdef npy_intp at, from_step = steps[0], to_step = steps[1]
    cdef Target value
    if to_step == sizeof(Target) and from_step == 0:
        value = <Target>x[0]
        for at in range(size):
            out[at] = value
    elif to_step == sizeof(Target) and from_step == sizeof(Source):
        for at in range(size):
            out[at] = <Target>x[at]
    else:
        for at in range(size):
            (<Target*>(<char*>out + at * to_step))[0] = <Target>(
                (<Source*>(<char*>x + at * from_step))[0]
            )


cdef inline void convert_from(
    Target* out, char** data, npy_intp* size, npy_intp* steps, int source
) noexcept nogil:
    if source == AS_BOOL:
        convert(<uint8_t*>data[0], out, size[0], steps)
    elif source == AS_INT32:
        convert(<int32_t*>data[0], out, size[0], steps)
    elif source == AS_INT64:
        convert(<int64_t*>data[0], out, size[0], steps)
    elif source == AS_FLOAT32:
        convert(<float*>data[0], out, size[0], steps)
    else:
        convert(<double*>data[0], out, size[0], steps)


cdef enum:
    AS_BOOL, AS_INT32, AS_INT64, AS_FLOAT32, AS_FLOAT64

CAST_DTYPES = [np.dtype(name) for name in "bool int32 int64 float32 float64".split()]


cdef void cast_elements(char** data, npy_intp* size, npy_intp* steps, void* pair) noexcept nogil:
    cdef int source = <uintptr_t>pair // 8, target = <uintptr_t>pair % 8
    if target == AS_INT32:
        convert_from(<int32_t*>data[1], data, size, steps, source)
    elif target == AS_INT64:
        convert_from(<int64_t*>data[1], data, size, steps, source)
    elif target == AS_FLOAT32:
        convert_from(<float*>data[1], data, size, steps, source)
    else:
        convert_from(<double*>data[1], data, size, steps, source)


cdef enum:
    # Added to the pair of the parts' dtypes
    PAIRS = 64, FROM_COMPLEX = 64, TO_COMPLEX = 128, FROM_IMAGINARY = 256


cdef inline npy_intp float_width(int kind) noexcept nogil:
    return 4 if kind == AS_FLOAT32 else 8


cdef void cast_parts(char** data, npy_intp* size, npy_intp* steps, void* how) noexcept nogil:
    cdef uintptr_t flags = <uintptr_t>how, pair = flags % PAIRS
    cdef npy_intp from_width = float_width(pair // 8), to_width = float_width(pair % 8)
    cdef char* parts[2]
    cdef npy_intp from_zero[2]
    cdef double zero = 0
    parts[0], parts[1] = data[0] + (from_width if flags & FROM_IMAGINARY else 0), data[1]
    cast_elements(parts, size, steps, <void*>pair)
    if flags & TO_COMPLEX:
        parts[0] = data[0] + from_width if flags & FROM_COMPLEX else <char*>&zero
        parts[1] = data[1] + to_width
        from_zero[0], from_zero[1] = 0, steps[1]
        cast_elements(parts, size, steps if flags & FROM_COMPLEX else from_zero, <void*>pair)


cdef Loop complex_cast_loop(source, target, uintptr_t flags) except *:
    """To a real dtype, it takes the real part unless `flags` ask for the other."""
    if source.kind == "c":
        source, flags = np.finfo(source).dtype, flags | FROM_COMPLEX
    if target.kind == "c":
        target, flags = np.finfo(target).dtype, flags | TO_COMPLEX
    if source not in CAST_DTYPES or target not in CAST_DTYPES[AS_FLOAT32:]:
        return Loop(NULL, NULL)
    flags |= <uintptr_t>(8 * CAST_DTYPES.index(source) + CAST_DTYPES.index(target))
    return Loop(cast_parts, <void*>flags)


cdef void join_parts(char** data, npy_intp* size, npy_intp* steps, void* width) noexcept nogil:
    """Makes complex numbers of two floats of this width."""
    cdef char* pair[2]
    cdef npy_intp pair_steps[2]
    cdef int part
    for part in range(2):
        pair[0], pair[1] = data[part], data[2] + part * <uintptr_t>width
        pair_steps[0], pair_steps[1] = steps[part], steps[2]
        copy_elements(pair, size, pair_steps, width)


cdef Loop cast_loop(source, target) except *:
    """C leaves the cast of a float to an integer undefined where it is out of range."""
    if source.kind == "c" or target.kind == "c":
        return complex_cast_loop(source, target, 0)
    if source not in CAST_DTYPES or target not in CAST_DTYPES[1:]:
        return Loop(NULL, NULL)
    if source.kind == "f" and target.kind != "f":
        return Loop(NULL, NULL)
    cdef uintptr_t pair = 8 * CAST_DTYPES.index(source) + CAST_DTYPES.index(target)
    return Loop(cast_elements, <void*>pair)


cdef inline void select_run(
    uint8_t* chosen, Word* x, npy_intp x_step, Word* y, npy_intp y_step, Word* out, npy_intp size
) noexcept nogil:
    """It has no branch, since a mask is often as good as random."""
    cdef npy_intp at
    cdef Word mask, first = x[0], second = y[0]
    for at in range(size):
        mask = -<Word>(chosen[at] != 0)
        out[at] = ((x[at] if x_step else first) & mask) | ((y[at] if y_step else second) & ~mask)


cdef inline void select(Word* out, char** data, npy_intp size, npy_intp* steps) noexcept nogil:
    cdef uint8_t* chosen = <uint8_t*>data[0]
    cdef Word* x = <Word*>data[1]
    cdef Word* y = <Word*>data[2]
    cdef npy_intp at, width = sizeof(Word)
    cdef bint is_dense = steps[0] == 1 and steps[3] == width
    if is_dense and steps[1] == width and steps[2] == width:
        select_run(chosen, x, 1, y, 1, out, size)
    elif is_dense and steps[1] == width and steps[2] == 0:
        select_run(chosen, x, 1, y, 0, out, size)
    elif is_dense and steps[1] == 0 and steps[2] == width:
        select_run(chosen, x, 0, y, 1, out, size)
    else:
        for at in range(size):
            select_run(
                chosen + at * steps[0], <Word*>(data[1] + at * steps[1]), 0,
                <Word*>(data[2] + at * steps[2]), 0, <Word*>(data[3] + at * steps[3]), 1,
            )


cdef void select_elements(char** data, npy_intp* size, npy_intp* steps, void* width) noexcept nogil:
    cdef npy_intp at
    cdef int side
    if <uintptr_t>width == 16:
        for at in range(size[0]):
            side = 1 if data[0][at * steps[0]] else 2
            memmove(data[3] + at * steps[3], data[side] + at * steps[side], 16)
    elif <uintptr_t>width == 4:
        select(<uint32_t*>data[3], data, size[0], steps)
    elif <uintptr_t>width == 8:
        select(<uint64_t*>data[3], data, size[0], steps)
    elif <uintptr_t>width == 2:
        select(<uint16_t*>data[3], data, size[0], steps)
    else:
        select(<uint8_t*>data[3], data, size[0], steps)


cdef Loop where_loop(uintptr_t itemsize) noexcept:
    return Loop(select_elements, <void*>itemsize) if itemsize <= 16 else Loop(NULL, NULL)
