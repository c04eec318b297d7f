cimport cython


@cython.locals(reached=set, key=tuple, at=Py_ssize_t)
cpdef set reached_from(starts, keys)

@cython.locals(others=set, key=tuple, at=Py_ssize_t, start=Py_ssize_t)
cpdef list built_in_stretches(tuple keys)

@cython.locals(with_sums=dict, unwanted=list, asked=list, key=tuple, at=Py_ssize_t)
cpdef tuple mentioned(tuple keys, begun, set needed, set sources)
