cimport cython


cdef class _Region:
    cdef readonly tuple shape
    cdef tuple _fixed, _moving
    cdef bint _is_row

    @cython.locals(items=list, place=tuple, at=Py_ssize_t)
    cpdef index(self, tuple offsets)


cdef _along(Py_ssize_t low, Py_ssize_t last, Py_ssize_t extent, Py_ssize_t step)
