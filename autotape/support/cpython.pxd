cdef extern from "Python.h":
    void hide_from_gc "PyObject_GC_UnTrack"(object)
    int check_signals "PyErr_CheckSignals"() except -1


cdef extern from *:
    """
    #define autotape_weak_reference(target) PyWeakref_NewRef(target, NULL)
    """
    object weak_reference "autotape_weak_reference"(object)
