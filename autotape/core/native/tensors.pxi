# A tensor is a handle on a step.


cdef class Operators:
    """Python's operators, for operands that need none of the checks in `Operand`'s methods."""

    def __add__(self, other): return operate(ADD, self, other, False)
    def __radd__(self, other): return operate(ADD, other, self, True)
    def __sub__(self, other): return operate(SUB, self, other, False)
    def __rsub__(self, other): return operate(SUB, other, self, True)
    def __mul__(self, other): return operate(MUL, self, other, False)
    def __rmul__(self, other): return operate(MUL, other, self, True)
    def __truediv__(self, other): return operate(TRUEDIV, self, other, False)
    def __rtruediv__(self, other): return operate(TRUEDIV, other, self, True)
    def __matmul__(self, other): return operate(MATMUL, self, other, False)
    def __rmatmul__(self, other): return operate(MATMUL, other, self, True)


cdef enum:
    ADD, SUB, MUL, TRUEDIV, MATMUL

OPERATOR_NAMES = ("add", "sub", "mul", "truediv", "matmul")
cdef list operator_ops = [None] * len(OPERATOR_NAMES)


def bind_operator(name, op):
    if name in OPERATOR_NAMES:
        operator_ops[OPERATOR_NAMES.index(name)] = op
        for subclass in (lent.tensor_type, lent.variable_type):
            inherit_operators(subclass, Operators)


cdef extern from *:
    """
    /* A Python subclass looks each operator up by name, which takes a sixth of an op's time. */
    static void inherit_operators(PyObject* subclass, PyObject* base) {
        PyNumberMethods* own = ((PyTypeObject*)subclass)->tp_as_number;
        PyNumberMethods* inherited = ((PyTypeObject*)base)->tp_as_number;
        own->nb_add = inherited->nb_add;
        own->nb_subtract = inherited->nb_subtract;
        own->nb_multiply = inherited->nb_multiply;
        own->nb_true_divide = inherited->nb_true_divide;
        own->nb_matrix_multiply = inherited->nb_matrix_multiply;
    }
    """
    void inherit_operators(object, object)


cdef inline bint is_ordinary(x) noexcept:
    kind = type(x)
    return kind is lent.tensor_type or kind is float or kind is lent.variable_type or kind is int


cdef object operate(int number, x, y, bint is_reflected):
    if is_ordinary(x) and is_ordinary(y):
        return apply_op(operator_ops[number], (x, y), None)
    if is_reflected:
        return getattr(lent.operand_type, f"__r{OPERATOR_NAMES[number]}__")(y, x)
    return getattr(lent.operand_type, f"__{OPERATOR_NAMES[number]}__")(x, y)


@cython.no_gc_clear
cdef class TensorFields(Operators):
    cdef readonly SpecFields _spec
    cdef object trace  # Keeps alive the trace that its step is in
    cdef object __weakref__
    cdef int slot
    # A gradient function may capture its op's output. That tensor holds the value and not the
    # node, or the node would keep itself alive.
    cdef bint holds_node

    def __init__(self, *args, **kwargs):
        raise TypeError("Tensor() has no value. Make a tensor with at.asarray.")

    def __dealloc__(self):
        if self.slot:
            if step_at(self.slot).tensor == <PyObject*>self:
                step_at(self.slot).tensor = NULL
            if self.holds_node:
                lose_ref(self.slot)
            lose_use(self.slot)
            settle()

    @property
    def shape(self):
        return self._spec.shape

    @property
    def dtype(self):
        return self._spec.dtype

    @property
    def ndim(self):
        return self._spec.ndim

    @property
    def _value(self):
        cdef Step* step = step_of(self)
        if step.state == PENDING or step.state == FAILED or step.state == EMPTY:
            return None
        value = exported_value(step)
        settle()
        return value

    @_value.setter
    def _value(self, value):
        cdef Step* step = step_of(self)
        if step.state == OBJECT:
            replace_object(step, value)
            settle()

    @property
    def _failure(self):
        cdef Step* step = step_of(self)
        return <object>step.value.object if step.state == FAILED else None

    @property
    def _log(self):
        cdef Step* step = step_of(self)
        return <object>owners[step.value.place.stream] if step.state == PENDING else None

    @property
    def _slot(self):
        cdef Step* step = step_of(self)
        return step.value.place.position if step.state == PENDING else None

    @property
    def _is_given(self):
        return step_of(self).flags & GIVEN != 0

    @_is_given.setter
    def _is_given(self, bint is_given):
        cdef Step* step = step_of(self)
        step.flags = step.flags & ~GIVEN | (GIVEN if is_given else 0)

    @property
    def _is_tracer(self):
        return step_of(self).flags & TRACER != 0

    @property
    def _has_nodes(self):
        return has_nodes(step_of(self))

    def _storage_key(self):
        cdef Step* step = step_of(self)
        while step.state == PENDING and step.flags & ALIAS and step.arity:
            step = step_at(step.operands.few[0])
        if step.state == PENDING and step.flags & ALIAS:
            return step.value.place.stream, step.value.place.position
        return <uintptr_t>step.value.object if step.state == OBJECT else <uintptr_t>step

    def _current(self):
        return self

    def _alias(self):
        return alias_of(self)

    def numpy(self):
        """The value as a read-only NumPy array. No gradient flows through it."""
        if not is_read_natively(self, "numpy"):
            return lent.operand_type.numpy(self)
        cdef cnp.ndarray array = exported_value(step_at(self.slot))
        return array_over(cnp.PyArray_BYTES(array), self._spec, NULL, array, False)

    def item(self):
        """The only element, as a Python number. No gradient flows through it."""
        if self._spec is None or self._spec.count != 1 or not is_read_natively(self, "item"):
            return lent.operand_type.item(self)
        cdef Step* step = step_at(self.slot)
        if step.state == INLINE and self._spec.element.type_number == cnp.NPY_FLOAT:
            return (<float*>step.value.bytes)[0]
        if step.state == INLINE and self._spec.element.type_number == cnp.NPY_DOUBLE:
            return (<double*>step.value.bytes)[0]
        return value_object(step).item()


cdef inline Step* step_of(TensorFields tensor) except NULL:
    if tensor is None or tensor.slot == 0:
        raise TypeError("Tensor() has no value. Make a tensor with at.asarray.")
    return step_at(tensor.slot)


cdef TensorFields alias_of(TensorFields tensor):
    cdef Step* step = step_of(tensor)
    cdef int slot
    if step.state == PENDING and tensor.trace is not None:
        return (<TraceSteps>tensor.trace).alias(tensor)
    cdef LogSteps log = thread_state().log
    if step.state == PENDING and step.value.place.stream == log.number and not log.is_running:
        slot = log.add_step(<PyObject*>tensor._spec, &tensor.slot, 1, ALIAS)
    else:
        if step.state == PENDING or step.state == FAILED or step.state == EMPTY:
            tensor._started()
        prefer_device_copy(step)  # A log sees only a Variable's reads, and not its own tensor.
        slot = step_with(tensor._spec, value_object(step))
        step_at(slot).flags |= step.flags & GIVEN
    return take_handle(slot)


cdef inline bint has_nodes(Step* step) noexcept:
    return step.plan != NULL or step.next != 0


cdef bint is_read_natively(TensorFields tensor, str method) except -1:
    """Computes it on the host, and tells the tapes of the read. False if that takes more."""
    cdef Step* step = step_of(tensor)
    cdef ThreadFields state = thread_state()
    if not tensor._spec.is_plain or tensor.trace is not None or not state.has_only_tapes:
        return False
    if state.recorders and has_nodes(step):
        jax_trace = lent.jax_trace()
        for tape in state.recorders:
            if not (<Nodes>tape).jax_trace == jax_trace:
                return False
    if step.state == PENDING:
        log = <LogSteps>owners[step.value.place.stream]  # It may be all that keeps the log alive.
        log.flush()
    if step.state != INLINE and step.state != BLOCK:
        if step.state != OBJECT or not fits(step.value.object, tensor._spec):
            return False
    if has_nodes(step):
        for tape in state.recorders:
            note_exit_of(<Nodes>tape, lent.export, &tensor.slot, 1, method)
    return True


cdef inline TensorFields new_handle(int slot):
    cdef Step* step = step_at(slot)
    cdef TensorFields tensor = <TensorFields>new_instance(lent.tensor_type, ())
    tensor._spec = <SpecFields>spec_in(step)
    if step.state == PENDING and (<Stream>owners[step.value.place.stream]).is_a_trace:
        tensor.trace = <object>owners[step.value.place.stream]
    else:
        hide_from_gc(tensor)
    return tensor


cdef inline TensorFields take_handle(int slot):
    """A tensor for a step that has none, which takes over the caller's hold on it."""
    cdef TensorFields tensor
    try:
        tensor = new_handle(slot)
    except BaseException:
        let_go(slot)
        raise
    tensor.slot, tensor.holds_node = slot, True
    step_at(slot).tensor = <PyObject*>tensor
    return tensor


cdef TensorFields handle_of(int slot):
    """The step's own tensor if that is alive, since traces tell tensors apart by their ids."""
    cdef PyObject* known = step_at(slot).tensor
    if known != NULL and reference_count(known) > 0:
        return <TensorFields>known
    hold(slot)
    return take_handle(slot)


cdef TensorFields handle_of_value(int slot):
    """A tensor that does not keep the step's nodes alive."""
    cdef Step* step = step_at(slot)
    cdef TensorFields tensor
    if step.state == PENDING and (<Stream>owners[step.value.place.stream]).is_a_trace:
        return handle_of(slot)
    step.uses += 1
    try:
        tensor = new_handle(slot)
    except BaseException:
        lose_use(slot)
        raise
    tensor.slot = slot
    return tensor


cdef list handles_of(int* slots, int count):
    return [handle_of(slots[at]) for at in range(count)]


def new_tensor(SpecFields spec not None, value, bint is_given=False):
    return tensor_with(spec, value, is_given)


cdef TensorFields tensor_with(SpecFields spec, value, bint is_given):
    cdef int slot = step_with(spec, value)
    if is_given:
        step_at(slot).flags |= GIVEN
    return take_handle(slot)
