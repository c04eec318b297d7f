# Solves, inverts and takes the determinant of one small real matrix, through SciPy's LAPACK.
# Anything unusual is left to the op's form: see `ops/linalg/lapack_forms.py`.

cdef enum:
    MAX_ORDER = 32  # Beyond this, the form's Python costs little beside the arithmetic.

ctypedef void (*Factorize)(int*, int*, void*, int*, int*, int*) noexcept nogil
ctypedef void (*Substitute)(char*, int*, int*, void*, int*, int*, void*, int*, int*) noexcept nogil

cdef struct Factors:
    int order
    int pivots[MAX_ORDER]
    double lu[MAX_ORDER * MAX_ORDER]  # By columns


cdef bint run_factorization(CallFields call, int* operands, Result* result) except -1:
    """The kernel's instructions are `dgetrf` and `dgetrs`."""
    cdef Kernel kernel = call.kernel
    cdef SpecFields spec = <SpecFields>call.outputs[0]
    cdef Factors factors
    cdef double determinant = 1
    if (
        (<SpecFields>call.inputs[0]).dims[0] > MAX_ORDER
        or not factorize(kernel, operands[0], &factors)
    ):
        return False
    if kernel.kind == DETERMINANT or kernel.kind == COFACTORS:
        determinant = determinant_of(&factors)
        if not isnormal(determinant):
            return False
    cdef double* out = <double*>allocate_result(result, spec)
    if kernel.kind == DETERMINANT:
        out[0] = determinant
        return True
    cdef int rows = factors.order, columns, status = 0, at
    if spec.dims[1] > 2**20:
        return False
    columns = spec.dims[1]
    cdef double* solution = <double*>new_block(spec.byte_count)
    cdef char form = b"T" if kernel.kind == SOLUTION and call.attrs["transposed"] else b"N"
    try:
        if kernel.kind == SOLUTION:
            copy_by_columns(operands[1], solution)
        else:
            memset(solution, 0, spec.byte_count)
            for at in range(rows):
                solution[at * (rows + 1)] = 1
        (<Substitute><void*>kernel.instructions[1].loop.function)(
            &form, &rows, &columns, factors.lu, &rows, factors.pivots, solution, &rows, &status
        )
        for at in range(rows * columns):
            if kernel.kind == COFACTORS:
                out[at] = determinant * solution[at]
                status |= not isfinite(out[at])
            else:
                out[at] = solution[at % columns * rows + at // columns]
    finally:
        free_block(<char*>solution, spec.byte_count)
    return status == 0


cdef int copy_by_columns(int slot, double* target) except -1:
    cdef View matrix, columns
    open_view(&matrix, slot)
    borrow(&columns, &matrix)
    columns.data, columns.is_contiguous = <char*>target, False
    columns.strides[0], columns.strides[1] = sizeof(double), matrix.dims[0] * sizeof(double)
    copy_view(&matrix, &columns)
    close_view(&matrix)
    return 0


cdef bint factorize(Kernel kernel, int slot, Factors* factors) except -1:
    cdef int order = (<SpecFields>step_at(slot).what).dims[0], status = 0, at
    factors.order = order
    copy_by_columns(slot, factors.lu)
    for at in range(order * order):
        if not isfinite(factors.lu[at]):
            return False
    (<Factorize><void*>kernel.instructions[0].loop.function)(
        &order, &order, factors.lu, &order, factors.pivots, &status
    )
    return status == 0


cdef double determinant_of(Factors* factors) noexcept:
    cdef double product = 1
    cdef int at
    for at in range(factors.order):
        product *= factors.lu[at * (factors.order + 1)]
        if factors.pivots[at] != at + 1:
            product = -product
    return product
