# The one record of an op call. The log, the tapes and the traces all refer to the same steps.
#
# A step has two counts. `uses` counts those who need its value: tensors, pending steps that read
# it, and tapes that saved it. `refs` counts those through whom a gradient may reach it: tensors,
# and the nodes of later ops. At 0 uses the value is freed, or never computed. At 0 refs every tape
# forgets the op. With neither, the slot is used again, so dropped work leaves nothing behind.
#
# The first tape to record an op writes its node into the op's own step. Each further tape, and one
# whose node has other operands than the op, gets a step of its own, chained to the first.
#
# Lowering a count only queues the slot, and `settle` does the freeing. So no Python code, such as
# a finalizer, can run while the steps are half changed.

cdef enum State:
    FREE
    EMPTY  # It has no value, and will get none.
    PENDING
    INLINE  # The value is in the step.
    BLOCK  # The value is in memory that this step alone owns, in C order.
    OBJECT  # The value is a Python object: an array, a number, or a list of several results.
    FAILED  # The value is a `Failure`.

cdef enum Flag:
    # Of the value
    HAS_CALL = 1 << 0  # `what` is a call, and not a spec.
    IN_STREAM = 1 << 1  # A stream lists the slot, so it cannot be used again yet.
    ALIAS = 1 << 2  # It is its operand under another identity.
    PART = 1 << 3  # It is one result of its operand, a call that has several.
    GIVEN = 1 << 4  # It is the user's own host data.
    ON_DEVICE = 1 << 5  # It is JAX's.
    TRACER = 1 << 6
    COUNTED = 1 << 7  # A log has counted its bytes among those that it keeps alive.
    OVERWRITING = 1 << 8  # Python code has begun to write its result over its operand.
    # Of the node
    GROUP = 1 << 9  # It holds the `refs` of its operands, which are the outputs of one op.
    CHAINED = 1 << 10  # It is only a node, of the step in `value.home`.
    SAVING = 1 << 11  # It still holds the values that its plan saves.
    HAS_EXTRAS = 1 << 12  # Its tape keeps Python objects for it.
    DELETED = 1 << 13  # Its tensor is no longer tracked, but later nodes may name it.
    IN_GROUP = 1 << 14  # Its operand is its own group, to which it must hold no ref.
    NOTED = 1 << 15  # Its operands are in its tape's `Exits`.

cdef struct Place:
    int stream, position

cdef union Value:
    char bytes[8]
    char* block
    PyObject* object
    Place place
    int home

cdef union Operands:
    int few[2]
    int* many  # Their number, and then their slots

cdef struct Step:
    PyObject* what  # Its call until it has run, and then its spec
    PyObject* tensor  # Its Tensor, if one is alive; borrowed
    PyObject* plan  # Of its node, or NULL
    Value value
    Operands operands
    int uses
    int refs  # Minus its group's slot, if it is in one
    int tape, index  # Of its node
    int earlier, later  # The neighbouring nodes on that tape
    int next  # In its chain, or among the free slots
    uint16_t flags
    uint8_t state
    uint8_t arity  # 3 stands for more than 2.

cdef enum:
    CHUNK_BITS = 12
    CHUNK_STEPS = 1 << CHUNK_BITS
    MAX_CHUNKS = 1 << (31 - CHUNK_BITS)
    KEPT_CHUNKS = 32

# Steps lie in chunks that never move, so a pointer to a live step stays valid. Slot 0 means none.
cdef Step* chunks[MAX_CHUNKS]
cdef uintptr_t chunk_origins[MAX_CHUNKS]  # Where slot 0 would be, if each chunk reached back to it
cdef int chunk_end = 0, chunk_count = 0, first_free = 0
cdef Py_ssize_t live_steps = 0, freed_steps = 0
cdef Vector dying
cdef list trash = []


def step_count():
    return live_steps


cdef inline Step* step_at(int slot) noexcept nogil:
    return <Step*>(chunk_origins[<size_t>slot >> CHUNK_BITS] + <size_t>slot * sizeof(Step))


cdef inline int arity_of(Step* step) noexcept:
    return step.arity if step.arity < 3 else step.operands.many[0]


cdef inline int* operands_of(Step* step) noexcept:
    return &step.operands.few[0] if step.arity < 3 else step.operands.many + 1


cdef inline PyObject* spec_in(Step* step) noexcept:
    if step.flags & HAS_CALL:
        return PyTuple_GET_ITEM((<CallFields>step.what).outputs, 0)
    return step.what


cdef inline int new_step(int* operands, int arity) except 0:
    """An empty step that nothing holds yet. It holds nothing either, not even its operands."""
    global first_free, live_steps
    cdef int* many = NULL
    if first_free == 0:
        add_chunk()
    if arity > 2:
        many = <int*>new_block((arity + 1) * sizeof(int))
        many[0] = arity
        many[1], many[2], many[3] = operands[0], operands[1], operands[2]
        if arity > 3:
            memcpy(many + 4, operands + 3, (arity - 3) * sizeof(int))
    cdef int slot = first_free
    cdef Step* step = step_at(slot)
    first_free = step.next
    live_steps += 1
    memset(step, 0, sizeof(Step))
    step.state, step.arity = EMPTY, min(arity, 3)
    if arity > 2:
        step.operands.many = many
    elif arity:
        step.operands.few[0] = operands[0]
        step.operands.few[1] = operands[arity - 1]
    return slot


cdef inline Py_ssize_t chunk_bytes() noexcept:
    return class_bytes[size_class(CHUNK_STEPS * sizeof(Step))]


cdef int add_chunk() except -1:
    global chunk_end, chunk_count
    cdef int number = 0 if chunk_count < chunk_end else chunk_end
    while number < chunk_end and chunks[number] != NULL:
        number += 1
    if number == MAX_CHUNKS:
        raise MemoryError("autotape cannot hold more than 2**31 steps.")
    chunks[number] = <Step*>memset(from_system(chunk_bytes()), 0, CHUNK_STEPS * sizeof(Step))
    chunk_origins[number] = <uintptr_t>chunks[number] - <size_t>number * CHUNK_STEPS * sizeof(Step)
    chunk_end, chunk_count = max(chunk_end, number + 1), chunk_count + 1
    list_free_slots(number)
    return 0


cdef void list_free_slots(int number) noexcept:
    global first_free
    cdef int slot = (number << CHUNK_BITS) + CHUNK_STEPS - 1
    while slot >= max(1, number << CHUNK_BITS):
        if step_at(slot).state == FREE:
            step_at(slot).next = first_free
            first_free = slot
        slot -= 1


cdef void return_empty_chunks() noexcept:
    """Gives memory back after a long tape. The steps freed since the last scan pay for this."""
    global first_free, chunk_count, freed_steps
    cdef int number, at
    cdef Py_ssize_t capacity = <Py_ssize_t>chunk_count * CHUNK_STEPS
    if chunk_count <= 2 * KEPT_CHUNKS or 8 * live_steps > capacity or 2 * freed_steps < capacity:
        return
    first_free = freed_steps = 0
    for number in range(chunk_end - 1, -1, -1):
        if chunks[number] == NULL:
            continue
        at = 0
        while at < CHUNK_STEPS and chunks[number][at].state == FREE:
            at += 1
        if at == CHUNK_STEPS and number >= KEPT_CHUNKS:
            to_system(<char*>chunks[number], chunk_bytes())
            chunks[number] = NULL
            chunk_count -= 1
        else:
            list_free_slots(number)


cdef inline void free_slot(int slot, Step* step) noexcept:
    global first_free, live_steps, freed_steps
    if step.arity > 2:
        free_block(<char*>step.operands.many, (step.operands.many[0] + 1) * sizeof(int))
    discard(step.what)
    step.state, step.next, first_free = FREE, first_free, slot
    live_steps -= 1
    freed_steps += 1


cdef inline void discard(PyObject* reference) noexcept:
    """Drops a reference, but leaves it to `settle` if that would free the object."""
    if reference != NULL:
        if reference_count(reference) == 1:
            put_in_trash(reference)
        Py_XDECREF(reference)


cdef void put_in_trash(PyObject* reference) noexcept:
    trash.append(<object>reference)


cdef inline void hold_ref(int slot) noexcept:
    cdef Step* step = step_at(slot)
    if step.refs < 0:
        step = step_at(-step.refs)
    step.refs += 1


cdef inline void lose_ref(int slot) noexcept:
    cdef Step* step = step_at(slot)
    if step.refs < 0:
        slot = -step.refs
        step = step_at(slot)
    step.refs -= 1
    if step.refs == 0 and (step.uses == 0 or step.plan != NULL or step.next):
        push(&dying, slot)


cdef inline void lose_use(int slot) noexcept:
    cdef Step* step = step_at(slot)
    step.uses -= 1
    if step.uses == 0:
        push(&dying, slot)


cdef inline void hold(int slot) noexcept:
    """Holds it as a tensor does."""
    step_at(slot).uses += 1
    hold_ref(slot)


cdef inline void let_go(int slot) noexcept:
    lose_ref(slot)
    lose_use(slot)


cdef inline void settle() noexcept:
    if dying.size or PyList_GET_SIZE(trash):
        free_the_dying()


cdef void free_the_dying() noexcept:
    free_dying_steps()
    while len(trash):
        trash.pop()


cdef void free_dying_steps() noexcept:
    """It runs no Python. What would is left in `trash`."""
    cdef int slot
    cdef Step* step
    while dying.size:
        dying.size -= 1
        slot = dying.items[dying.size]
        step = step_at(slot)
        if step.state == FREE or step.flags & CHAINED:  # It was queued twice.
            continue
        if step.refs == 0 and (step.plan != NULL or step.next or step.flags & GROUP):
            drop_nodes(slot, step)
        if step.uses == 0:
            drop_value(step)
            if step.refs == 0 and not step.flags & IN_STREAM:
                free_slot(slot, step)


cdef void drop_nodes(int slot, Step* step) noexcept:
    cdef int at, member
    while step.next:
        drop_node(step.next)
    if step.plan != NULL:
        drop_node(slot)
    if step.flags & GROUP:
        step.flags &= ~GROUP
        for at in range(arity_of(step)):
            member = operands_of(step)[at]
            step_at(member).refs = 0
            push(&dying, member)


cdef inline void drop_value(Step* step) noexcept:
    if step.state == BLOCK:
        free_block(step.value.block, (<SpecFields>step.what).byte_count)
    elif step.state == OBJECT or step.state == FAILED:
        discard(step.value.object)
    elif step.state == PENDING:
        stop_waiting(step)
    step.state = EMPTY


cdef inline void stop_waiting(Step* step) noexcept:
    """For a pending step that has run, or never will."""
    cdef int at
    cdef int* operands = operands_of(step)
    cdef PyObject* stream = owners[step.value.place.stream]
    for at in range(arity_of(step)):
        step_at(operands[at]).flags &= ~COUNTED
        lose_use(operands[at])
    (<Stream>stream).waiting -= 1
    if (<Stream>stream).waiting == 0 and not (<Stream>stream).is_running:
        unlist_steps(stream)
