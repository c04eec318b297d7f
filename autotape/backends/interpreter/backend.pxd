cimport cython

from autotape.backends.interpreter.instructions cimport Instruction
from autotape.ir.call cimport Call
from autotape.support cimport cpython


cdef object _asarray


cdef class Code:
    cdef readonly object graph
    cdef readonly Py_ssize_t steps
    cdef readonly double loss
    cdef readonly set compiled_calls
    cdef dict _inputs
    cdef list _code, _outputs, _registers, _free
    cdef Py_ssize_t _register_count
    cdef bint _lasting

    @cython.locals(
        steps=tuple, step=tuple, at=Py_ssize_t, call=Call, instruction=Instruction, known=dict,
        registers=list, code=list, slot=Py_ssize_t, outs=list, ins=list, dying=list,
    )
    cdef _allocate(self, graph)

    cdef bint _is_live(self, Py_ssize_t slot) except -1

    cdef _register(self, Py_ssize_t slot)

    cdef _release(self, Py_ssize_t slot)

    @cython.locals(inner=Code)
    cdef Instruction _instruction(self, Call call)

    @cython.locals(values=list, code=list, at=Py_ssize_t)
    cdef list _run(self, list inputs)


@cython.locals(arguments=list, inner=Code)
cdef _run_instruction(Instruction instruction, list values, tuple outs, tuple ins, tuple dying)

cdef _references(list arguments)

@cython.locals(owner=list)
cdef bint _is_private(list arguments) except -1

cdef _to_keep(value)
