cimport cython

from autotape.ir.spec cimport Spec


cdef class TensorFields:
    cdef public Spec _spec
    cdef public object _value, _log, _link
    cdef public Py_ssize_t _slot
    cdef public bint _is_given
    cdef object __weakref__


@cython.locals(tensor=TensorFields)
cpdef TensorFields new_tensor(Spec spec, value, log=*, Py_ssize_t slot=*)

@cython.locals(tensor=TensorFields)
cpdef TensorFields given_tensor(Spec spec, value)

@cython.locals(specs=list)
cpdef tuple specs_of(operands)
