cdef class Instruction:
    cdef readonly object function, numbers
    cdef readonly double loss
    cdef readonly bint multiple, in_place, is_plain, is_compiled
    cdef object __weakref__
