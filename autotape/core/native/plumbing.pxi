# What every other file uses: the hooks, growing arrays, and a table of interned objects.

cdef extern from "Python.h":
    ctypedef struct PyThreadState
    PyThreadState* PyThreadState_Get()
    uint64_t PyThreadState_GetID(PyThreadState*)
    void PyObject_GC_UnTrack(void*)
    Py_ssize_t PyNumber_AsSsize_t(object, PyObject*) except? -1
    int PyGC_Disable()
    int PyGC_Enable()
    void Py_FatalError(const char*)
    Py_ssize_t reference_count "Py_REFCNT"(PyObject*)


cdef extern from *:
    """
    #define new_instance(type, empty) \\
        ((PyTypeObject*)(type))->tp_new((PyTypeObject*)(type), (empty), NULL)
    """
    object new_instance(type, tuple)  # `type.__new__(type)`, without looking that method up


@cython.final
cdef class Hooks:
    """The types and functions that the rooms above lend to the core. See `reference.Hooks`."""

    cdef public type spec_type, call_type, tensor_type
    cdef public object operand_type, variable_type, mutable_type, tracer_type, failure_type
    cdef public Table specs
    cdef public dict device_copies
    cdef public object element_type, freeze, new_call, current_settings, flags, local
    cdef public object to_tensor, on_mutables, apply_call, notify, plan_for, add, ones, leaf, tick
    cdef public object foreign, note_elsewhere, no_jax_trace
    cdef public object run_form, to_host, lost_value, saving_of, user_site, jax_trace, export
    cdef public object in_64_bits, on_wide, array_type, scalar_type, proxy_type, buffer_type
    cdef public object of_numpy, adopted, trace_function, box_type, ufunc_for
    cdef public object error_state, is_strict, in_numpys_order, gathered_in_numpys_order
    cdef public frozenset giving_c_matrices, keeping_c_order
    cdef public dict array_ops
    cdef public double saving_per_byte, loss_per_product, saving_per_log, saving_per_step
    cdef public Py_ssize_t cached_bytes, runs_before_tracing


cdef Hooks lent = Hooks()
hooks = lent


# An inner loop, as a ufunc has for each of its signatures
ctypedef void (*LoopFunction)(char**, npy_intp*, npy_intp*, void*) noexcept nogil

cdef struct Loop:
    LoopFunction function
    void* data

cdef struct Vector:
    int* items
    Py_ssize_t size, capacity


cdef bint grow(Vector* vector, Py_ssize_t room) noexcept:
    cdef Py_ssize_t capacity = max(64, 2 * vector.capacity, vector.size + room)
    cdef void* items = PyMem_RawRealloc(vector.items, capacity * sizeof(int))
    if items == NULL:
        return False
    ask_for_huge_pages(items, capacity * sizeof(int))
    vector.items, vector.capacity = <int*>items, capacity
    return True


cdef inline int reserve(Vector* vector, Py_ssize_t room) except -1:
    if vector.size + room > vector.capacity and not grow(vector, room):
        raise MemoryError
    return 0


cdef inline void push(Vector* vector, int item) noexcept:
    """Callers that can raise `reserve` first, so that running out of memory is an exception."""
    if vector.size == vector.capacity and not grow(vector, 1):
        Py_FatalError("autotape ran out of memory while it was freeing steps")
    vector.items[vector.size] = item
    vector.size += 1


cdef bytes packed(items):
    """Python's ints as C's, for loops that run at every op. `unpacked` reads them."""
    return np.array(items, np.intc).tobytes()


cdef inline int* unpacked(bytes items) noexcept:
    return <int*>PyBytes_AS_STRING(items)


cdef void free_vector(Vector* vector) noexcept:
    PyMem_RawFree(vector.items)
    vector.items, vector.size, vector.capacity = NULL, 0, 0


# A step names its stream and its tape by a number, which is half the size of a pointer.
cdef PyObject** owners = NULL
cdef int owner_count = 1
cdef Vector spare_owner_numbers


cdef int enrol(object owner) except -1:
    global owners, owner_count
    cdef int number
    cdef void* table
    if spare_owner_numbers.size:
        spare_owner_numbers.size -= 1
        number = spare_owner_numbers.items[spare_owner_numbers.size]
    else:
        table = PyMem_RawRealloc(owners, (owner_count + 1) * sizeof(PyObject*))
        if table == NULL:
            raise MemoryError
        owners, number = <PyObject**>table, owner_count
        owner_count += 1
    owners[number] = <PyObject*>owner
    return number


cdef void withdraw(int number) noexcept:
    if number:
        push(&spare_owner_numbers, number)


cdef inline void hide_from_gc(object container) noexcept:
    """For an object that is in no cycle. Scanning those of new shapes cost a fifth of a step."""
    PyObject_GC_UnTrack(<void*>container)


cdef Py_ssize_t last_stamp = 0


cdef class Table:
    """Gives one object for a key while anything refers to it, and keeps the newest ones alive."""

    cdef dict references
    cdef list newest, newest_keys
    cdef Py_ssize_t limit, oldest, next_purge
    cdef Py_ssize_t stamp  # Differs between tables, and changes when one is cleared

    def __init__(self, capacity):
        self.limit = capacity
        self.clear()

    def __len__(self):
        return len(self.newest)

    cpdef clear(self):
        global last_stamp
        last_stamp += 1
        self.stamp, self.oldest, self.next_purge = last_stamp, 0, 2 * self.limit
        self.references, self.newest, self.newest_keys = {}, [], []

    def get(self, key):
        return self.find(key)

    def put(self, key, value):
        return self.store(key, value)

    @cython.final
    cdef inline object find(self, key):
        reference = self.references.get(key)
        return None if reference is None else reference()

    @cython.final
    cdef object store(self, key, value):
        reference = PyWeakref_NewRef(value, None)
        hide_from_gc(reference)
        earlier = self.references.setdefault(key, reference)
        if earlier is not reference:
            if (known := earlier()) is not None:  # Another thread came first.
                return known
            self.references[key] = reference
        if len(self.newest) < self.limit:
            self.newest.append(value)
            self.newest_keys.append(key)
        else:
            self.oldest = (self.oldest + 1) % self.limit
            old_key, self.newest_keys[self.oldest] = self.newest_keys[self.oldest], key
            self.newest[self.oldest] = value
            if self.find(old_key) is None:  # A key keeps its specs alive.
                self.references.pop(old_key, None)
        if len(self.references) > self.next_purge:
            self.purge()
        return value

    @cython.final
    cdef purge(self):
        cdef dict references = self.references
        for key, reference in references.copy().items():
            if reference() is None and references.get(key) is reference:
                del references[key]
        self.next_purge = 2 * max(self.limit, len(references))
