cimport cython

from autotape.ir.spec cimport Spec


cdef class Call:
    cdef readonly object op, attrs, multiple, settings, device, axes, across, jaxpr
    cdef public object effects
    cdef readonly tuple inputs, outputs, padding
    cdef readonly Py_ssize_t weight, serial
    cdef readonly bint reads_every_flag, is_placed, is_inert
    cdef object __weakref__

    @cython.locals(spec=Spec, out=Spec, call=Call)
    cdef _find_traits(self, inner)
