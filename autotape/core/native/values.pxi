# Where values lie: in the step, in a pooled block, or in a Python object.

cdef enum:
    INLINE_BYTES = 8


@cython.final
@cython.no_gc
cdef class Memory:
    """The base of a NumPy array that has taken over a block."""

    cdef char* block
    cdef Py_ssize_t size

    def __dealloc__(self):
        if self.block != NULL:
            free_block(self.block, self.size)


cdef extern from "numpy/arrayobject.h":
    object new_array "PyArray_NewFromDescr"(
        type, cnp.dtype, int, npy_intp*, npy_intp*, void*, int, PyObject*
    )
    object new_scalar "PyArray_Scalar"(void*, cnp.dtype, PyObject*)


cdef cnp.ndarray array_over(char* data, SpecFields spec, npy_intp* strides, base, bint writable):
    """A NumPy array of memory that `base` keeps alive. With no data, it has memory of its own."""
    Py_INCREF(spec.dtype)  # NumPy takes this reference over.
    cdef int flags = cnp.NPY_ARRAY_WRITEABLE if writable and data != NULL else 0
    cdef cnp.ndarray array = new_array(
        cnp.ndarray, spec.dtype, spec.ndim, spec.dims, strides, data, flags, NULL
    )
    if base is not None:
        cnp.set_array_base(array, base)
    return array


cdef object value_object(Step* step):
    """The value of a step that has one, which from now on is kept as a Python object."""
    cdef SpecFields spec
    cdef cnp.ndarray array
    cdef Memory memory
    if step.state == INLINE:
        spec = <SpecFields>step.what
        array = array_over(NULL, spec, NULL, None, True)
        memcpy(cnp.PyArray_DATA(array), step.value.bytes, spec.byte_count)
    elif step.state == BLOCK:
        spec, memory = <SpecFields>step.what, Memory.__new__(Memory)
        array = array_over(step.value.block, spec, NULL, memory, True)
        memory.block, memory.size = step.value.block, spec.byte_count
    else:
        return <object>step.value.object
    Py_INCREF(array)
    step.state, step.value.object = OBJECT, <PyObject*>array
    return array


cdef object exported_value(Step* step):
    """`value_object`, in C order, as users and XLA expect it."""
    value = value_object(step)
    if type(value) is cnp.ndarray and not cnp.PyArray_IS_C_CONTIGUOUS(<cnp.ndarray>value):
        value = cnp.PyArray_NewCopy(<cnp.ndarray>value, cnp.NPY_CORDER)
        replace_object(step, value)
    return value


cdef inline uint16_t flags_for(value) except? 1:
    if type(value) is cnp.ndarray or isinstance(value, (float, int, complex, list, tuple)):
        return 0
    return ON_DEVICE | TRACER if isinstance(value, lent.tracer_type) else ON_DEVICE


cdef int replace_object(Step* step, value) except -1:
    """Gives a step that holds a Python object another one, with the same elements."""
    cdef uint16_t flags = flags_for(value)
    Py_INCREF(value)
    discard(step.value.object)
    step.value.object = <PyObject*>value
    step.flags = step.flags & ~(ON_DEVICE | TRACER) | flags
    return 0


cdef int step_with(SpecFields spec, value) except 0:
    """A new step that has this value, and is held once."""
    cdef uint16_t flags = flags_for(value)
    cdef int slot = new_step(NULL, 0)
    cdef Step* step = step_at(slot)
    Py_INCREF(spec)
    Py_INCREF(value)
    step.what, step.value.object = <PyObject*>spec, <PyObject*>value
    step.state, step.flags, step.uses, step.refs = OBJECT, flags, 1, 1
    return slot


cdef bint is_unshared(PyObject* array) noexcept:
    # A weak reference means that a copy of it is kept, on a device, under its address.
    return reference_count(array) == 1 and not has_weak_references(array)


cdef extern from *:
    """
    #define has_weak_references(object) \\
        (*(PyObject**)((char*)(object) + Py_TYPE(object)->tp_weaklistoffset) != NULL)
    """
    bint has_weak_references(PyObject*)


cdef inline int prefer_device_copy(Step* step) except -1:
    """NumPy data gives way to its copy on the device, unless it is the user's integers."""
    if step.state != OBJECT or type(<object>step.value.object) is not cnp.ndarray:
        return 0
    if not has_weak_references(step.value.object):
        return 0
    if step.flags & GIVEN and not (<SpecFields>step.what).inexact:
        return 0
    known = lent.device_copies.get(<uintptr_t>step.value.object)
    if known is not None and known[1] is not None:
        replace_object(step, known[1])
    return 0


cdef bint can_be_overwritten(Step* step) noexcept:
    """Whether only the step that is running can see this operand's memory, which is in C order."""
    if step.uses != 1 or step.state != OBJECT:
        return step.uses == 1 and step.state == BLOCK
    cdef PyObject* array = step.value.object
    if type(<object>array) is not cnp.ndarray or not cnp.PyArray_ISCARRAY(<cnp.ndarray>array):
        return False
    while type(<object>array) is cnp.ndarray and is_unshared(array):
        if cnp.PyArray_CHKFLAGS(<cnp.ndarray>array, cnp.NPY_ARRAY_OWNDATA):
            return True
        array = cnp.PyArray_BASE(<cnp.ndarray>array)
        if array == NULL:
            return False
    return type(<object>array) is Memory and reference_count(array) == 1
