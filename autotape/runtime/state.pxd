cdef class ThreadState:
    cdef public object mode, log, trace, lone_recorder, epoch, open_axes, observer
    cdef public tuple recorders
    cdef public dict entered_modes, entered_observers, earlier_values
    cdef public Py_ssize_t general_calls
