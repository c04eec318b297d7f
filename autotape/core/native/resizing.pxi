# Gives a template that was traced for one set of sizes to others, so that new shapes run no Python.
#
# Sizes are told apart by their values. So a template serves only the sizes that have its own
# *pattern*: the same ones are 1, and the same ones are equal.

cdef enum:
    MAX_SIZES = 40
    ONE = -1
    INFERRED = -2  # The one size of a reshape that its others decide


cdef struct SizeList:
    int count
    npy_intp items[MAX_SIZES]


cdef bint list_sizes(SizeList* sizes, specs) except -1:
    """The sizes of all their axes. False if there are too many, or one is not a plain spec."""
    cdef SpecFields spec
    cdef int axis
    sizes.count = 0
    for spec in specs:
        if not spec.is_plain or sizes.count + spec.ndim > MAX_SIZES:
            return False
        for axis in range(spec.ndim):
            sizes.items[sizes.count] = spec.dims[axis]
            sizes.count += 1
    return True


cdef inline int first_place(SizeList* sizes, npy_intp size) noexcept:
    cdef int at
    for at in range(sizes.count if size != 1 else 0):
        if sizes.items[at] == size:
            return at
    return ONE if size == 1 else INFERRED


cdef bytes pattern_of(SizeList* sizes):
    cdef char places[MAX_SIZES]
    cdef int at
    for at in range(sizes.count):
        places[at] = first_place(sizes, sizes.items[at])
    return places[: sizes.count]


cdef bint has_ambiguous_size(SizeList* sizes, specs) except -1:
    """Whether one size could be taken for the product of some neighbouring axes."""
    cdef SpecFields spec
    cdef int first, last
    cdef npy_intp product
    for spec in specs:
        for first in range(spec.ndim):
            product = spec.dims[first]
            for last in range(first + 1, spec.ndim):
                if product != 1 and spec.dims[last] != 1:
                    if first_place(sizes, product * spec.dims[last]) >= 0:
                        return True
                product *= spec.dims[last]
    return False


@cython.final
cdef class Resizable:
    cdef Template model
    cdef Vector places  # For each size in each call's attribute `shape`: where it is in the list

    def __dealloc__(self):
        free_vector(&self.places)

    cdef Template resized(self, list input_specs, SizeList* given, CallFields boxed):
        """None if the calls do not fit these specs. Any box is that of the call `boxed`."""
        cdef Template template = self.model.with_no_calls()
        cdef list specs = input_specs.copy()
        cdef PyObject* operands[MAX_TEMPLATE_INPUTS]
        cdef int* wanted = self.model.operands.items
        cdef int* places = self.places.items
        cdef int at, arity
        cdef CallFields model, call
        cdef SpecFields spec
        cdef Sizes sizes
        for model in self.model.calls:
            arity, sizes.shape.ndim = len(model.inputs), 0
            for at in range(arity):
                spec = specs[wanted[at]]
                if not are_of_one_family(spec, <SpecFields>model.inputs[at]):
                    return None
                operands[at] = <PyObject*>spec
            if model.kernel.takes_shape:
                sizes.shape.ndim = (<SpecFields>model.outputs[0]).ndim
                fill_shape(&sizes.shape, places, given, operands)
                places += sizes.shape.ndim
            elif model.kernel.takes_box:
                spec = boxed_spec(boxed)
                sizes.shape = shape_of(spec.dims, spec.ndim)
                memcpy(sizes.spans, boxed.spans, (<SpecFields>boxed.inputs[0]).ndim * sizeof(Span))
            if (call := sized_call(model.kernel, operands, arity, &sizes)) is None:
                return None
            template.calls.append(call)
            specs.append(call.outputs[0])
            wanted += arity
        template.specs = specs
        hide_from_gc(specs)
        return template


cdef inline bint are_of_one_family(SpecFields a, SpecFields b) noexcept:
    if a is None or not a.is_plain:
        return False
    return a.element is b.element and a.ndim == b.ndim and a.host_scalar == b.host_scalar


cdef void fill_shape(Shape* shape, int* places, SizeList* given, PyObject** operands) noexcept:
    cdef int axis
    for axis in range(shape.ndim):
        shape.dims[axis] = given.items[places[axis]] if places[axis] >= 0 else 1
    for axis in range(shape.ndim):
        if places[axis] == INFERRED:
            others = <npy_intp>element_count(shape)
            shape.dims[axis] = max(1, (<SpecFields>operands[0]).count // others)


cdef Resizable resizable(
    Template template, tuple numbers, SizeList* sizes, CallFields boxed, bint has_no_size_numbers
):
    """None if sizes may have gone into the template in a way that cannot be followed.

    A number other than 0 could be a size, unless the caller knows that none is.
    """
    cdef Resizable result = Resizable.__new__(Resizable)
    cdef CallFields call
    cdef SpecFields spec
    cdef int axis, place, inferred
    if not has_no_size_numbers and any(numbers) or template.widest > MAX_TEMPLATE_INPUTS:
        return None
    for call in template.calls:
        if call.kernel is None:
            return None
        if call.kernel.takes_box:
            if boxed is None or boxed.spans == NULL or call.attrs[BOX] != boxed.attrs[BOX]:
                return None
        elif call.kernel.takes_shape:
            spec, inferred = call.outputs[0], 0
            for axis in range(spec.ndim):
                place = first_place(sizes, spec.dims[axis])
                inferred += place == INFERRED
                push(&result.places, place)
            if inferred > (call.kernel.kind == RESHAPE):
                return None
        elif call.kernel.kind == FILL and not has_no_size_numbers and call.attrs["value"] != 0:
            return None
    result.model = template
    return result
