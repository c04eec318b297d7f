cimport cython

from autotape.runtime.hot_path cimport LogBuffer
from autotape.runtime.state cimport ThreadState
from autotape.runtime.tensor cimport TensorFields


cdef class Log(LogBuffer):
    cdef public object mode, _cut_before, _lock
    cdef public dict _replaced
    cdef public bint holds_derivative, ends_before_a_tape, _is_abandoned
    cdef object __weakref__

    cpdef alias(self, TensorFields tensor)

    @cython.locals(state=ThreadState, live=list)
    cpdef flush(self)

    @cython.locals(state=ThreadState, tensor=TensorFields)
    cdef _compute(self, list live)

    @cython.locals(tensor=TensorFields, values=dict)
    cdef _deliver(self, list live, slots, results)
