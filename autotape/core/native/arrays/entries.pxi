# The check with which each function of a hooked library begins. `reference/arrays.py` defines it.

cdef extern from "Python.h":
    int METH_FASTCALL
    ctypedef struct MethodDefinition "PyMethodDef":
        const char* ml_name
        void* ml_meth
        int ml_flags
    object PyCFunction_New(MethodDefinition*, PyObject*)
    bint is_heap_type "PyType_HasFeature" (void*, unsigned long)
    bint is_subtype "PyType_IsSubtype" (void*, void*)
    unsigned long Py_TPFLAGS_HEAPTYPE

cdef dict holders_by_id = {}
holders = holders_by_id


cdef bint may_hold_arrays(x, int depth) except -1:
    kind = type(x)
    if kind is list or kind is tuple:
        return depth < 2 and len(x) and may_hold_arrays(x[0], depth + 1)
    if not is_heap_type(<void*>kind, Py_TPFLAGS_HEAPTYPE):
        return False
    if is_subtype(<void*>kind, <void*>lent.mutable_type):
        return True
    return len(holders_by_id) and <uintptr_t><void*>x in holders_by_id


cdef object check_arguments(PyObject* _, PyObject** args, Py_ssize_t count):
    cdef ThreadFields state = thread_state()
    if state.recorders or state.trace is not None or state.open_axes:
        return True
    for at in range(count):
        if may_hold_arrays(<object>args[at], 0):
            return True
    return False


# Cython would pack the arguments into a tuple, which takes longer than the whole check.
cdef MethodDefinition entry_check
entry_check.ml_name, entry_check.ml_flags = "meets_arrays", METH_FASTCALL
entry_check.ml_meth = <void*>check_arguments
meets_arrays = PyCFunction_New(&entry_check, NULL)
