cdef extern from "Python.h":
    void hide_from_gc "PyObject_GC_UnTrack"(object)
    int check_signals "PyErr_CheckSignals"() except -1
