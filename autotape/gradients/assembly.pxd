cimport cython

from autotape.ir.call cimport Call
from autotape.support cimport cpython


cdef class _Template:
    cdef public list steps, integers, totals
    cdef object __weakref__


cdef class Assembly:
    cdef object _request, _trace, _templates
    cdef Py_ssize_t _inputs
    cdef list _steps
    cdef dict _integer_slots

    @cython.locals(
        found=dict, of_outputs=dict, known=dict, key=tuple, total=tuple, end=Py_ssize_t,
        at=Py_ssize_t, arguments=list, signature=list, template=_Template, slots=list,
        update=tuple,
    )
    cdef dict _visit(self, tuple keys, Py_ssize_t saved, dict totals, set sources, set needed)

    @cython.locals(steps=list, slots=list, step=tuple, at=Py_ssize_t, call=Call)
    cdef list _copy(self, _Template template, list arguments)
