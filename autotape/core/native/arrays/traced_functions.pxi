# Calls a mirrored function on recorded arrays by copying the template that its Python traced to.

cdef enum:
    MAX_FUNCTION_TEMPLATES = 512  # Of one function
    CALLS_BEFORE_TRACING = 2
    MAX_FUNCTION_INPUTS = 32


@cython.final
cdef class TracedFunction:
    cdef Template template
    cdef tuple numbers  # Its last inputs
    cdef tuple are_scalars  # For each result
    cdef object container  # Makes the tuple of results from a list, or None if there is one result
    cdef bint must_be_finite  # If the first result is not, NumPy may raise.
    cdef Resizable resizable

    cdef TracedFunction resized(self, list specs, SizeList* sizes):
        cdef TracedFunction traced = TracedFunction.__new__(TracedFunction)
        specs = specs + self.template.specs[len(specs) : self.template.input_count]
        traced.template = self.resizable.resized(specs, sizes, None)
        traced.numbers, traced.are_scalars = self.numbers, self.are_scalars
        traced.container, traced.must_be_finite = self.container, self.must_be_finite
        hide_from_gc(traced)
        return None if traced.template is None else traced

    cdef object replay(self, Inputs* inputs, ThreadFields state, Flags flags):
        cdef Template template = self.template
        cdef Slots room = Slots(template.register_count + template.widest)
        cdef int* registers = room.items
        cdef int at, slot, count = inputs.count
        cdef list results = []
        memcpy(registers, inputs.slots, count * sizeof(int))
        try:
            for at in range(len(self.numbers)):
                registers[count + at] = int_slot(self.numbers[at], flags)
            template.splice(state, None, registers)
            for at in range(template.outputs.size):
                slot = registers[template.outputs.items[at]]
                hold(slot)
                results.append(array_of_slot(slot, self.are_scalars[at]))
        finally:
            let_all_go(registers + count, template.register_count - count)
        if self.must_be_finite and not is_finite((<ArrayFields>results[0]).slot, state):
            return DECLINED
        return results[0] if self.container is None else self.container(results)


cdef bint is_finite(int slot, ThreadFields state) except -1:
    cdef Step* step = step_at(slot)
    cdef SpecFields spec = <SpecFields>spec_in(step)
    cdef Py_ssize_t at
    state.log.flush()
    if step.state != INLINE and step.state != BLOCK and step.state != OBJECT:
        return False
    cdef double* values = <double*>elements_of(state, slot, False)
    if values == NULL or spec.element is not double_element:
        return np.isfinite(np.asarray(value_object(step))).all()
    for at in range(spec.count):
        if not isfinite(values[at]):
            return False
    return True


cdef tuple STATIC_TYPES = (np.integer, np.dtype, type)

cdef struct Inputs:
    int count
    int slots[MAX_FUNCTION_INPUTS]


cdef bint describe(
    x, list key, Inputs* inputs, ThreadFields state, Flags flags, int depth
) except -1:
    """Adds an argument's arrays to `inputs`, and all else about it to `key`."""
    cdef int slot
    x = unproxied(x)
    cdef bint has_axes = type(x) is cnp.ndarray or type(x) is lent.array_type
    if has_axes or type(x) is lent.scalar_type or isinstance(x, cnp.inexact) or is_numpys_bool(x):
        if inputs.count == MAX_FUNCTION_INPUTS or (slot := operand_slot(x, state, flags)) == 0:
            return False
        inputs.slots[inputs.count] = slot
        inputs.count += 1
        key.append(lent.array_type if has_axes else lent.scalar_type)
    elif (
        (type(x) is tuple or type(x) is list)
        and depth < MAX_DEPTH
        and len(x) <= MAX_FUNCTION_INPUTS
    ):
        key.append(type(x))
        key.append(len(x))
        for item in x:
            if not describe(item, key, inputs, state, flags, depth + 1):
                return False
    elif type(x) is float:
        key.append(x.hex() if x == 0 else x)
        key.append(float)
    elif x is None or type(x) in (int, str, bool, complex) or isinstance(x, STATIC_TYPES):
        key.append(x)
        key.append(type(x))
    else:
        return False
    return True


cdef object call_traced(
    Mirror mirror, tuple args, dict kwargs, bint is_operator, ThreadFields state, Flags flags
):
    cdef Inputs inputs
    cdef list key = [flags, is_operator], specs
    cdef int at
    inputs.count = 0
    try:
        for x in args:
            if not describe(x, key, &inputs, state, flags, 0):
                return DECLINED
        for name, x in (kwargs.items() if kwargs else ()):
            key.append(name)
            if not describe(x, key, &inputs, state, flags, 0):
                return DECLINED
        specs = [<object>spec_in(step_at(inputs.slots[at])) for at in range(inputs.count)]
        exact = tuple(key + specs)
        traced = mirror.templates.get(exact, DECLINED)
        if traced is DECLINED:
            traced = new_traced_function(
                mirror, key, specs, (args, kwargs or {}, is_operator), flags
            )
            if traced is DECLINED:
                return DECLINED
            if len(mirror.templates) >= MAX_FUNCTION_TEMPLATES:
                mirror.templates.clear()
            mirror.templates[exact] = traced
            hide_from_gc(exact)
        return (
            DECLINED if traced is None else (<TracedFunction>traced).replay(&inputs, state, flags)
        )
    finally:
        let_all_go(inputs.slots, inputs.count)


cdef object new_traced_function(Mirror mirror, list key, list specs, tuple call, Flags flags):
    """None if the function cannot be traced, and DECLINED if that would not pay yet."""
    cdef SizeList sizes
    cdef SpecFields spec
    cdef TracedFunction traced
    cdef bint has_sizes = list_sizes(&sizes, specs)
    family = (*key, *specs)
    if has_sizes:
        kinds = [(spec.element, spec.ndim, spec.host_scalar) for spec in specs]
        family = (*key, pattern_of(&sizes), *kinds)
    known = mirror.families.get(family, 0)
    if known is None:
        return None
    if type(known) is TracedFunction:
        if (traced := (<TracedFunction>known).resized(specs, &sizes)) is not None:
            return traced
        mirror.families[family] = known = -1
    if len(mirror.families) >= MAX_FUNCTION_TEMPLATES:
        mirror.families.clear()
    # A function that cannot be resized is counted anew for each set of sizes.
    counted = family if known >= 0 else (family, *specs)
    mirror.families[counted] = calls = mirror.families.get(counted, 0) + 1
    if calls <= CALLS_BEFORE_TRACING:
        return DECLINED
    found = as_wide_as(flags.settings, lent.trace_function, (mirror.subject, specs, *call))
    mirror.families[family] = None if found is None else -1
    if found is None:
        return None
    traced = TracedFunction.__new__(TracedFunction)
    traced.template, traced.numbers, traced.are_scalars, traced.container = found[:4]
    traced.must_be_finite, ignores_sizes = found[4:]
    if ignores_sizes and has_sizes and not has_ambiguous_size(&sizes, specs):
        traced.resizable = resizable(traced.template, traced.numbers, &sizes, None, True)
    if traced.resizable is not None:
        mirror.families[family] = traced
    return traced
