cimport cython

from autotape.ir.call cimport Call
from autotape.runtime.hot_path cimport NodeList
from autotape.runtime.log cimport Log
from autotape.runtime.state cimport ThreadState
from autotape.runtime.tensor cimport TensorFields


cpdef to_tensor(value)

@cython.locals(x=TensorFields)
cdef list _specs(list inputs)

cdef list _tensors(operands)

cpdef apply(op, operands, attrs=*)

cpdef apply_keyed(op, operands, attrs, key)

@cython.locals(state=ThreadState)
cpdef apply_call(Call call, inputs)

@cython.locals(state=ThreadState, log=Log)
cpdef execute(Call call, inputs, now=*)

@cython.locals(x=TensorFields, recording=NodeList)
cpdef notify(ThreadState state, Call call, inputs, outputs)
