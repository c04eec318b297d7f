cdef class Spec:
    cdef readonly object shape, dtype, weak, device, axes, across, ndim, size, nbytes, type
    cdef readonly bint host_scalar, inexact, is_complex, needs_x64
    cdef object __weakref__
