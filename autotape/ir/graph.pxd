cimport cython

from autotape.ir.call cimport Call


@cython.locals(step=tuple, call=Call)
cpdef list distinct_calls(tuple steps)

@cython.locals(step=tuple, call=Call, total=Py_ssize_t)
cdef Py_ssize_t _serials(tuple steps) except -1

@cython.locals(step=tuple, call=Call, total=Py_ssize_t)
cpdef Py_ssize_t weight_of(tuple steps) except -1
