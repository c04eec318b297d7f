cimport cython

from autotape.ir.call cimport Call
from autotape.support cimport cpython


@cython.locals(call=Call)
cdef tuple _moved(tuple step, new_slot)


@cython.locals(step=tuple, call=Call)
cpdef list distinct_calls(tuple steps)

@cython.locals(step=tuple, call=Call, total=Py_ssize_t)
cdef Py_ssize_t _serials(tuple steps) except -1

@cython.locals(step=tuple, call=Call, total=Py_ssize_t)
cpdef Py_ssize_t weight_of(tuple steps) except -1
