cimport cython

from autotape.ir.call cimport Call
from autotape.ir.spec cimport Spec
from autotape.runtime.state cimport ThreadState
from autotape.runtime.tensor cimport TensorFields
from autotape.support cimport cpython

cdef Py_ssize_t TRACED, _FIRST_SWEEP, _NOTHING, _X, _Y, _Y_AND_X, _OTHERS
cdef object _x64, _device, _precision, _dtypes, _ranks, _ndarray, _Tensor


cdef class LogBuffer:
    cdef public object settings, flag_values, x64, default_device, other_flags
    cdef public dict calls, input_slots, floats
    cdef public list steps, inputs, holders
    cdef public Py_ssize_t limit
    cdef public double room_bytes

    @cython.locals(x=TensorFields, slots=list, start=Py_ssize_t, at=Py_ssize_t, slot=Py_ssize_t, outputs=list)
    cpdef append(self, Call call, inputs)

    @cython.locals(tensor=TensorFields)
    cpdef TensorFields pending(self, Spec spec, Py_ssize_t slot)

    @cython.locals(tensor=TensorFields, live=list)
    cpdef list live_tensors(self)

    @cython.locals(slot=Py_ssize_t)
    cdef Py_ssize_t admit(self, TensorFields tensor) except? 1

    @cython.locals(tensor=TensorFields)
    cdef TensorFields number(self, number)

    @cython.locals(tensor=TensorFields)
    cdef TensorFields integer(self, number)


cdef class Link:
    cdef public object owner, next


cdef class Node(Link):
    cdef public Py_ssize_t index
    cdef public tuple key, parents
    cdef public object saved
    cdef object __weakref__


cdef class _Start(Link):
    cdef public object siblings


cdef class NodeList:
    cdef public object token
    cdef public dict first_plans, second_plans, both_plans, other_plans
    cdef public Py_ssize_t count, _next_sweep
    cdef public bint is_inert
    cdef public list _nodes

    cpdef Node node_of(self, TensorFields tensor)

    @cython.locals(node=Node)
    cpdef Node add_node(self, plan, indices=*, tuple parents=*)

    cdef _enlist(self, Node node)

    @cython.locals(live=list)
    cpdef list live_nodes(self)

    @cython.locals(node=Node)
    cdef _empty_nodes(self)

    @cython.locals(a=Node, b=Node, node=Node, saves=Py_ssize_t, plans=dict)
    cdef bint record_pair(self, Call call, TensorFields x, TensorFields y, TensorFields out) except -1

    @cython.locals(x=TensorFields, source=Node, node=Node, tracked=list, parents=list, key=list)
    cdef bint record_known(self, Call call, inputs, TensorFields out) except -1

    cdef _finish(self, Call call, Node node, TensorFields out)


cdef class _HotOp:
    cdef object op, apply_keyed, to_tensor, notify, open_log
    cdef bint keyed
    cdef tuple last, earlier

    @cython.locals(known=tuple, call=Call)
    cdef Call call_for(self, LogBuffer log, Spec x, Spec y, key)

    cdef generally(self, x, y, attrs, key)

    cdef TensorFields converted(self, LogBuffer log, x)

    @cython.locals(
        state=ThreadState, log=LogBuffer, a=TensorFields, b=TensorFields, out=TensorFields,
        call=Call, i=Py_ssize_t, j=Py_ssize_t, slot=Py_ssize_t, recording=NodeList,
        is_traced=bint,
    )
    cdef run(self, x, y, attrs, key)


cdef object _weak(target)

@cython.locals(tensor=TensorFields)
cdef TensorFields _pending_tensor(Spec spec, value, log, Py_ssize_t slot)

@cython.locals(node=Node)
cpdef Node new_node(owner, tuple key, tuple parents=*, saved=*)

@cython.locals(node=Node, keys=list)
cpdef tuple keys_of(nodes)

@cython.locals(node=Node, saved=list)
cpdef list saved_by(nodes)

@cython.locals(known=Link)
cpdef Node find(link, owner)

@cython.locals(node=Node, pending=list)
cpdef note_ancestry(dict parents, nodes, Py_ssize_t budget)

cpdef chain_of(TensorFields tensor)

cpdef attach_if_new(TensorFields value, Node node)

@cython.locals(count=Py_ssize_t, i=Py_ssize_t)
cpdef tuple saved_values(positions, inputs, outputs)

@cython.locals(alias=TensorFields, state=ThreadState)
cdef _stand_in(TensorFields output, Py_ssize_t position)
