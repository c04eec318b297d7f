# The fields of mutable arrays. `reference/arrays.py` says what they mean.
#
# Most arrays are temporaries, of which no view is ever taken. So one that the core makes holds its
# values itself, and gets a storage only when it needs one, or when Python asks for it.

cdef enum:
    MIN_SHARED_BYTES = 1 << 14  # Memory and a tensor share larger values, until a write.


@cython.final
@cython.no_gc
cdef class Lease:
    """Keeps shared memory alive. Its reference count tells whether anything still reads that."""

    cdef object memory


cdef class StorageFields:
    cdef public TensorFields tensor, _snapshot
    cdef public bint was_written, is_zero, is_exposed, is_foreign, _is_copied
    cdef public Py_ssize_t _version, _bytes_read
    cdef public object shape, dtype, _memory, _trace, _open_axes
    cdef Lease lease  # If a tensor may share `_memory`

    cpdef _lend(self):
        if self.is_exposed or type(self._memory) is not cnp.ndarray:
            return None
        cdef SpecFields spec = spec_of_array(<cnp.ndarray>self._memory)
        if spec is None or spec.byte_count < MIN_SHARED_BYTES:
            return None
        if self.lease is None:
            self.lease = lease_of(self._memory)
        data = cnp.PyArray_BYTES(<cnp.ndarray>self._memory)
        return tensor_with(spec, array_over(data, spec, NULL, self.lease, False), True)

    def _borrow(self, cnp.ndarray values not None):
        cdef SpecFields spec = spec_of_array(values)
        if spec is None or spec.byte_count < MIN_SHARED_BYTES or self.is_exposed:
            return False
        if not cnp.PyArray_ISCARRAY_RO(values):
            return False
        self.lease = lease_of(values)
        self._memory = array_over(cnp.PyArray_BYTES(values), spec, NULL, self.lease, True)
        return True

    cpdef _reclaim(self):
        if self.lease is not None:
            self._snapshot = None
            if reference_count(<PyObject*>self.lease) > 1:
                self._memory = self._memory.copy()
            self.lease = None


cdef Lease lease_of(memory):
    cdef Lease lease = Lease.__new__(Lease)
    lease.memory = memory
    return lease


cdef inline void note_write(StorageFields storage) noexcept:
    """`Buffer.note_write`, outside any trace."""
    storage._version += 1
    storage.was_written, storage.is_zero, storage._is_copied = True, False, False
    storage._snapshot, storage._bytes_read = None, 0


cdef class ArrayFields:
    cdef StorageFields storage
    # With no storage, the values are a step's, or else NumPy's array or scalar, or else a double.
    cdef int slot
    cdef object memory  # With a storage, the memory that `view` is of
    cdef double number
    cdef cnp.ndarray view
    cdef public object _base, _cache
    cdef object __weakref__

    def __dealloc__(self):
        release_slot(self)

    @property
    def _storage(self):
        if not PyObject_GC_IsTracked(<PyObject*>self):  # Python may put it in a cycle.
            PyObject_GC_Track(<void*>self)
        return storage_of(self)

    @_storage.setter
    def _storage(self, StorageFields storage not None):
        self.storage, self.view, self.memory = storage, None, None
        release_slot(self)

    @property
    def _view(self):
        return view_of(self)

    @_view.setter
    def _view(self, cnp.ndarray view):
        if view is not None:
            self.memory = storage_of(self)._memory
        self.view = view

    @property
    def shape(self):
        if self.view is not None:
            return (<object>self.view).shape
        if self.storage is not None:
            return self.storage.shape
        if self.slot:
            return (<SpecFields>spec_in(step_at(self.slot))).shape
        return () if self.memory is None else self.memory.shape

    @shape.setter
    def shape(self, shape):
        self._set_shape(shape)

    @property
    def dtype(self):
        if self.view is not None:
            return self.view.descr
        if self.storage is not None:
            return self.storage.dtype
        if self.slot:
            return (<SpecFields>spec_in(step_at(self.slot))).dtype
        return FLOAT64 if self.memory is None else self.memory.dtype

    @property
    def ndim(self):
        return len(self.shape)

    @property
    def size(self):
        return math.prod(self.shape)


cdef class ProxyFields:
    cdef public ArrayFields _array
    cdef public object _cache
    cdef object __weakref__


cdef inline void release_slot(ArrayFields array) noexcept:
    cdef int slot = array.slot
    if slot:
        array.slot = 0
        let_go(slot)
        settle()


cdef inline StorageFields storage_of(ArrayFields array):
    return array.storage if array.storage is not None else give_storage(array)


cdef StorageFields give_storage(ArrayFields array):
    cdef StorageFields storage = <StorageFields>new_instance(lent.buffer_type, ())
    storage.shape, storage.dtype, storage._open_axes = array.shape, array.dtype, ()
    if array.slot:
        storage.tensor = handle_of(array.slot)
    else:
        storage._memory = boxed_double(array.number) if array.memory is None else array.memory
    if array.storage is None:  # Making the objects may have let another thread in.
        array.storage, array.memory = storage, None
        release_slot(array)
    return array.storage


cdef inline cnp.ndarray view_of(ArrayFields array):
    if array.view is not None and array.memory is not array.storage._memory:
        follow_memory(array)
    return array.view


cdef int follow_memory(ArrayFields array) except -1:
    """For a view whose storage has moved to other memory, to leave a tensor's values alone."""
    cdef cnp.ndarray view = array.view, memory = <cnp.ndarray?>array.storage._memory
    cdef npy_intp offset = cnp.PyArray_BYTES(view) - cnp.PyArray_BYTES(<cnp.ndarray?>array.memory)
    cdef int flags = cnp.PyArray_FLAGS(view) & cnp.NPY_ARRAY_WRITEABLE
    cdef char* data = cnp.PyArray_BYTES(memory) + (offset if cnp.PyArray_SIZE(view) else 0)
    Py_INCREF(view.descr)
    view = new_array(
        cnp.ndarray, view.descr, view.ndim, view.shape, view.strides, data, flags, NULL
    )
    cnp.set_array_base(view, memory)
    array.view, array.memory = view, memory
    return 0


cdef cnp.ndarray layout_of(ArrayFields array):
    """`Array._layout`, of an array that is no scalar."""
    if array.view is not None:
        return view_of(array)
    cdef StorageFields storage = storage_of(array)
    cdef SpecFields spec
    if storage._memory is None:
        spec = storage.tensor._spec
        if not spec.is_plain or spec.shape != storage.shape:
            return <cnp.ndarray?>storage.memory()
        storage._memory = array_over(NULL, spec, NULL, None, True)
    return <cnp.ndarray?>storage._memory


cdef SpecFields spec_of_array(cnp.ndarray array):
    """None unless it is plain, and of a dtype that a tensor can have."""
    if array.ndim > MAX_RANK or not is_tensor_dtype(array):
        return None
    cdef Shape shape = shape_of(array.shape, array.ndim)
    cdef SpecFields spec = spec_with(&shape, element_of(array.descr))
    return spec if spec.is_plain else None


cdef inline bint is_tensor_dtype(cnp.ndarray array) noexcept:
    cdef int number = cnp.PyArray_TYPE(array)
    if number == cnp.NPY_LONGDOUBLE or number == cnp.NPY_CLONGDOUBLE:
        return False
    return cnp.PyTypeNum_ISNUMBER(number) and cnp.PyArray_ISNOTSWAPPED(array)


cdef ElementInfo double_element = None


cdef inline ElementInfo element_of(cnp.dtype dtype):
    return double_element if dtype is FLOAT64 else element_info(dtype, False)


cdef inline object boxed_double(double value):
    return new_scalar(&value, <cnp.dtype>FLOAT64, NULL)


# Making and freeing an instance of a Python class takes longer than NumPy takes for a scalar op. So
# the classes get a destructor that keeps a few blank instances for the next op.

cdef extern from *:
    """
    static void free_as(PyObject* object, PyObject* base) {
        PyTypeObject* type = Py_TYPE(object);
        ((PyTypeObject*)base)->tp_dealloc(object);
        if (!(((PyTypeObject*)base)->tp_flags & Py_TPFLAGS_HEAPTYPE)) Py_DECREF(type);
    }
    #define new_as(base, type, empty) \\
        ((PyTypeObject*)(base))->tp_new((PyTypeObject*)(type), empty, NULL)
    #define revived(object, type) PyObject_Init(object, (PyTypeObject*)(type))
    #define release_type(object) Py_DECREF(Py_TYPE(object))
    """
    void free_as(PyObject*, object)
    object new_as(object, object, tuple)
    object revived(PyObject*, object)
    void release_type(PyObject*)
    bint PyObject_GC_IsTracked(PyObject*)
    void PyObject_GC_Track(void*)

cdef enum:
    MAX_BLANKS = 64

cdef struct Blanks:
    int count
    PyObject* items[MAX_BLANKS]

cdef Blanks blank_arrays, blank_proxies


cdef inline object blank(Blanks* blanks, kind):
    if blanks.count:
        blanks.count -= 1
        return revived(blanks.items[blanks.count], kind)
    made = new_as(ProxyFields if blanks == &blank_proxies else ArrayFields, kind, ())
    hide_from_gc(made)
    return made


cdef inline bint keep_blank(Blanks* blanks, PyObject* handle) noexcept:
    if blanks.count == MAX_BLANKS or has_weak_references(handle) or PyObject_GC_IsTracked(handle):
        return False
    release_type(handle)
    blanks.items[blanks.count] = handle
    blanks.count += 1
    return True


cdef void free_array(PyObject* array) noexcept:
    if has_weak_references(array) or PyObject_GC_IsTracked(array):
        free_as(array, ArrayFields)
        return
    if (<ArrayFields>array).memory is not None:
        (<ArrayFields>array).memory = None
    if (<ArrayFields>array).storage is not None:
        (<ArrayFields>array).storage = (<ArrayFields>array).view = None
        (<ArrayFields>array)._base = (<ArrayFields>array)._cache = None
    release_slot(<ArrayFields>array)
    if not keep_blank(&blank_arrays, array):
        free_as(array, ArrayFields)


cdef void free_proxy(PyObject* proxy) noexcept:
    if not has_weak_references(proxy) and not PyObject_GC_IsTracked(proxy):
        (<ProxyFields>proxy)._array = (<ProxyFields>proxy)._cache = None
    if not keep_blank(&blank_proxies, proxy):
        free_as(proxy, ProxyFields)


cdef inline ArrayFields scalar_of(double number):
    cdef ArrayFields scalar = <ArrayFields>blank(&blank_arrays, lent.scalar_type)
    scalar.number = number
    return scalar


cdef inline ArrayFields array_of_slot(int slot, bint is_scalar):
    """It takes over the caller's hold on the step. With `is_scalar`, no axes make it a scalar."""
    cdef ArrayFields array
    is_scalar = is_scalar and (<SpecFields>spec_in(step_at(slot))).ndim == 0
    try:
        array = <ArrayFields>blank(
            &blank_arrays, lent.scalar_type if is_scalar else lent.array_type
        )
    except BaseException:
        let_go(slot)
        raise
    array.slot = slot
    return array


cdef inline ArrayFields viewed(ArrayFields base, cnp.ndarray view):
    """`Array._viewed`."""
    cdef ArrayFields array = <ArrayFields>blank(&blank_arrays, lent.array_type)
    array.storage = storage_of(base)
    array.view, array.memory = view, array.storage._memory
    array._base = base if base._base is None else base._base
    return array


cdef inline bint is_array(x) noexcept:
    return type(x) is lent.scalar_type or type(x) is lent.array_type


cdef inline object unproxied(x):
    return (<ProxyFields>x)._array if type(x) is lent.proxy_type else x


cdef inline object proxied(x):
    if not is_array(x):
        return x
    cdef ProxyFields proxy = <ProxyFields>blank(&blank_proxies, lent.proxy_type)
    proxy._array = <ArrayFields>x
    return proxy


cdef inline int tensor_slot(ArrayFields array) noexcept:
    """The step that has the values of all its storage, or 0 if NumPy has them."""
    if array.storage is None:
        return array.slot
    return 0 if array.storage.tensor is None else array.storage.tensor.slot
