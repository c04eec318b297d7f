cimport cython


@cython.locals(reached=set, key=tuple, at=Py_ssize_t)
cpdef set reached_from(starts, keys)
