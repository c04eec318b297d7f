# Specs and calls. Both are interned, so that the rest of the core compares them by address.

cdef enum:
    MAX_RANK = 8  # Of the arrays that native kernels take

cdef Py_ssize_t MAX_PLAIN_BYTES = (<Py_ssize_t>1) << (8 * sizeof(Py_ssize_t) - 20)


cdef class SpecFields:
    cdef readonly tuple shape, axes
    cdef readonly cnp.dtype dtype
    cdef readonly object type, device, across, size, nbytes
    cdef readonly bint weak, host_scalar, inexact, is_complex, needs_x64
    cdef readonly int ndim
    cdef object __weakref__
    cdef ElementInfo element
    cdef Py_ssize_t byte_count  # `nbytes`, but no more than MAX_PLAIN_BYTES
    # A plain spec is of a non-empty NumPy array on the host. Only then are these fields set.
    cdef bint is_plain
    cdef bint is_empty  # It would be plain, if it had elements.
    cdef Py_ssize_t count
    cdef npy_intp dims[MAX_RANK]
    cdef npy_intp strides[MAX_RANK]


@cython.final
cdef class ElementInfo:
    """An `ElementType`, unpacked once for all the specs that have it."""

    cdef object type
    cdef cnp.dtype dtype
    cdef bint weak, inexact, is_complex, needs_x64, is_numpys
    cdef int number, itemsize, type_number


cdef dict strong_elements = {}, weak_elements = {}


cdef ElementInfo element_info(cnp.dtype dtype, bint weak):
    cdef dict known = weak_elements if weak else strong_elements
    cdef ElementInfo info = known.get(dtype)
    if info is None:
        info = ElementInfo()
        info.dtype, info.itemsize, info.type_number = dtype, dtype.itemsize, dtype.type_num
        info.weak = weak and dtype.type_num != cnp.NPY_BOOL
        if weak and not info.weak:
            return element_info(dtype, False)
        info.type = lent.element_type(dtype, info.weak)
        info.inexact, info.is_complex, info.needs_x64 = info.type.properties
        info.is_numpys = cnp.PyTypeNum_ISNUMBER(dtype.type_num) and (<object>dtype).isnative
        info.number = len(strong_elements) + len(weak_elements)
        info = known.setdefault(dtype, info)
    return info


def make_spec(
    tuple shape not None,
    cnp.dtype dtype not None,
    bint weak=False,
    device=None,
    tuple axes not None=(),
    bint host_scalar=False,
):
    cdef ElementInfo element = element_info(dtype, weak)
    if axes and axes[0].across_devices:
        device = None
    if device is None and not axes and not host_scalar:
        return spec_on_host(shape, element)
    key = (shape, element, device, axes, host_scalar)
    spec = lent.specs.find(key)
    if spec is None:
        spec = lent.specs.store(key, new_spec(shape, element, device, axes, host_scalar))
    return spec


cdef SpecFields spec_on_host(tuple shape, ElementInfo element):
    key = (shape, element)
    spec = lent.specs.find(key)
    if spec is None:
        spec = new_spec(shape, element, None, (), False)
        hide_from_gc(spec)
        hide_from_gc(key)
        spec = lent.specs.store(key, spec)
    return <SpecFields>spec


cdef SpecFields new_spec(tuple shape, ElementInfo element, device, tuple axes, bint host_scalar):
    cdef SpecFields spec = <SpecFields>new_instance(lent.spec_type, ())
    spec.shape, spec.ndim, spec.device, spec.axes = shape, len(shape), device, axes
    spec.element, spec.type, spec.dtype = element, element.type, element.dtype
    spec.weak, spec.host_scalar, spec.inexact = element.weak, host_scalar, element.inexact
    spec.is_complex, spec.needs_x64 = element.is_complex, element.needs_x64
    spec.across = axes[0] if axes and axes[0].across_devices else None
    if device is None and not axes and element.is_numpys and lay_out(spec):
        spec.is_plain, spec.size, spec.nbytes = True, spec.count, spec.byte_count
        return spec
    spec.size = math.prod(shape)
    spec.is_empty = (
        device is None
        and not axes
        and element.is_numpys
        and type(spec.size) is int
        and not spec.size
    )
    spec.nbytes = spec.size * element.itemsize * math.prod([axis.size for axis in axes])
    if type(spec.nbytes) is int:  # JAX's symbolic sizes are not.
        spec.byte_count = max(0, min(spec.nbytes, <object>MAX_PLAIN_BYTES))
    return spec


cdef inline Py_ssize_t as_size(item) except -1:
    """0 unless it is an integer that a plain spec can have in its shape."""
    if type(item) is not int and not isinstance(item, np.integer):
        return 0
    cdef Py_ssize_t size = PyNumber_AsSsize_t(item, NULL)  # It clips.
    return size if 0 < size < MAX_PLAIN_BYTES else 0


cdef bint lay_out(SpecFields spec) except -1:
    """Sets the strides of C order. False if the shape is not one for native kernels."""
    cdef Py_ssize_t extent = spec.element.itemsize, size, axis
    if spec.ndim > MAX_RANK:
        return False
    for axis in range(spec.ndim - 1, -1, -1):
        size = as_size(spec.shape[axis])
        if size == 0 or <double>size * extent > MAX_PLAIN_BYTES:
            return False
        spec.dims[axis], spec.strides[axis] = size, extent
        extent *= size
    spec.byte_count, spec.count = extent, extent // spec.element.itemsize
    return True


cdef struct Shape:
    int ndim
    npy_intp dims[MAX_RANK]

cdef enum:
    MOVING = -1

cdef struct Span:  # One axis of a box
    npy_intp corner  # Its lowest index, or MOVING if an operand gives that
    npy_intp count, step

cdef struct Sizes:  # What a call's attribute `shape` or `box` says
    Shape shape
    Span spans[MAX_RANK]

cdef Py_ssize_t call_count = 0


cdef class CallFields:
    cdef public object op, attrs, settings, device, across, effects, jaxpr, weight
    cdef public tuple inputs, outputs, axes, padding
    cdef public bint multiple, is_placed, is_inert, is_loggable, reads_every_flag
    cdef readonly Py_ssize_t serial
    cdef object __weakref__
    cdef Kernel kernel  # None if Python runs it
    cdef Span* spans  # Of its box, if it has a kernel and a box
    cdef uint64_t sized_hash  # These two place it in the table of `sized_calls.pxi`.
    cdef PyObject* next_sized
    cdef bint has_saving
    cdef double saving
    # The plans last used for it, by which of its first two inputs were tracked. These references
    # are borrowed, and a plan takes its own back when it is freed.
    cdef PyObject* plans[4]

    def __cinit__(self):
        global call_count
        self.serial = call_count
        call_count += 1

    def __dealloc__(self):
        if self.sized_hash:
            forget_sized_call(<PyObject*>self)
        PyMem_RawFree(self.spans)


@cython.final
cdef class Flags:
    """A `Settings`, unpacked."""

    cdef object settings, x64, device, precision, dtype_promotion, rank_promotion
    cdef bint is_usual  # Whether the last three have their defaults
    cdef Table calls
    cdef dict kernels  # By family: what calls share if they differ only in their sizes
    cdef SpecFields float_spec, int_spec
    cdef object int_bound
    cdef object plain_context  # Of the templates that a plain gradient uses
    cdef Flags wide  # The same with x64 on, once `wide_flags` has been asked


cdef dict flags_by_settings = {}


cdef Flags flags_of(settings):
    cdef Flags flags = flags_by_settings.get(settings)
    if flags is None:
        flags = Flags()
        flags.settings, flags.calls, flags.kernels = settings, settings.calls, {}
        flags.x64, flags.device, flags.precision = settings.values[:3]
        flags.dtype_promotion, flags.rank_promotion = settings.values[3:]
        flags.is_usual = flags.precision is None and settings.promotes_freely
        flags.float_spec, flags.int_spec = settings.scalar_specs[float], settings.scalar_specs[int]
        flags.int_bound = settings.int_bound
        flags = flags_by_settings.setdefault(settings, flags)
    return flags


cdef inline Flags wide_flags(Flags flags):
    if flags.wide is None:
        flags.wide = flags_of(flags.settings.with_precision(True, flags.precision))
    return flags.wide


cdef object as_wide_as(settings, function, tuple arguments):
    """The core makes 64-bit calls without turning x64 on, but Python code for them needs it on."""
    return lent.in_64_bits(function, *arguments) if settings.x64 else function(*arguments)


cdef bint is_plain_attribute(value, int depth) noexcept:
    """Whether it is its own key: immutable, and equal to nothing that means something else."""
    if value is None or type(value) is int or type(value) is str:
        return True
    if type(value) is not tuple or depth > 2:
        return False
    for item in <tuple>value:
        if not is_plain_attribute(item, depth + 1):
            return False
    return True


# Python interns the names of keyword arguments. One that is not interned only takes longer.
cdef str BOX = "box", SHAPE = "shape"
cdef tuple TRUE_KEY = (bool, True), FALSE_KEY = (bool, False)


cdef object attribute_key(op, name, value):
    if is_plain_attribute(value, 0) or isinstance(value, cnp.dtype):
        return value
    if type(value) is bool:
        return TRUE_KEY if value else FALSE_KEY
    if name is BOX and isinstance(value, tuple) and is_plain_attribute(tuple(value), 0):
        return type(value), value
    return lent.freeze(op, value)


def find_call(op, specs, attrs, settings):
    return call_for(op, tuple(specs), attrs or None, flags_of(settings))


cdef CallFields call_for(op, tuple specs, dict attrs, Flags flags):
    cdef CallFields call
    cdef list parts
    cdef tuple key
    if attrs is None:
        key = (op, specs)
    else:
        parts = [op, specs]
        for name, value in attrs.items():
            parts.append(name)
            parts.append(attribute_key(op, name, value))
        key = tuple(parts)
    known = flags.calls.find(key)
    if known is not None:
        return <CallFields>known
    family = family_of(op, specs, key)
    kernel = None if family is None else flags.kernels.get(family)
    cdef Py_ssize_t first_new = call_count
    call = None if kernel is None else sized_like(<Kernel>kernel, specs, attrs)
    if call is None:
        arguments = op, specs, {} if attrs is None else attrs, flags.settings
        call = as_wide_as(flags.settings, lent.new_call, arguments)
        if family is not None and kernel is None:
            kernel = new_kernel(call, family, flags)
            sized = None if kernel is None else sized_like(<Kernel>kernel, specs, attrs)
            if sized is not None and sized.outputs[0] is call.outputs[0]:
                call = sized
    elif call.serial >= first_new:
        return call  # Most new sizes never come again, and `sized_calls.pxi` knows this one.
    else:
        hide_from_gc(key)
    return <CallFields>flags.calls.store(key, call)
