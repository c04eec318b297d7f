# A tape is a list, through the steps, of the nodes that it has written into them.

cpdef enum Role:
    OTHER  # Python records it, and runs its rule.
    LEAF
    OUTPUT  # One output of an op that has a node of its own
    BUILT_IN  # Its rule is pure, so it can be traced once and then replayed.
    CUT  # It is declared to pass no gradient.
    NO_GRADIENT  # No output of it is a float, so it gets no node.
    FOREIGN  # Another thread computed it from a tracked value.

cpdef enum Masking:
    HIDES = 1
    HIDES_FINITE = 2
    SPOILS = 4
    SINGULAR = 8
    SCALES = 16
    NESTS = 32

cdef enum:
    IS_TRACKED = 1
    IS_SAVED = 2


@cython.no_gc_clear
cdef class PlanFields:
    cdef public CallFields call
    cdef public object inputs, outputs
    cdef public int role, position, masking
    cdef readonly tuple saves
    cdef public tuple formulas  # If the core may call them itself; see `rule.BoundRule`
    cdef object __weakref__
    cdef bytes holds  # For each input. With None, those that the tape tracked are held.
    cdef bint saves_outputs
    cdef bytes packed_saves
    # What the two above hold, for the loops that run at every op
    cdef char* hold_flags
    cdef int* saved_at
    cdef int save_count
    cdef Py_ssize_t stamp  # Of the table that it was found in
    cdef int pattern  # Which inputs are tracked, as bits
    cdef int direct_runs  # Of its rule, in Python
    cdef list templates

    def __cinit__(self):
        self.saves, self.masking = (), SPOILS | SINGULAR

    def __dealloc__(self):
        if self.call is not None and self.call.plans[self.pattern & 3] == <PyObject*>self:
            self.call.plans[self.pattern & 3] = NULL

    def declare(self, tracked, saves):
        holds = bytearray(map(bool, tracked))
        self.saves = tuple(saves)
        for position in self.saves:
            if position < len(holds):
                holds[position] |= IS_SAVED
            else:
                self.saves_outputs = True
        self.holds, self.packed_saves = bytes(holds), packed(self.saves)
        self.unpack()

    @cython.final
    cdef inline void unpack(self) noexcept:
        self.hold_flags, self.saved_at = PyBytes_AS_STRING(self.holds), unpacked(self.packed_saves)
        self.save_count = PyTuple_GET_SIZE(self.saves)


cdef inline int home_of(int slot) noexcept:
    """The step whose tensor a node is for."""
    return step_at(slot).value.home if step_at(slot).flags & CHAINED else slot


cdef inline int node_in(int slot, int tape) noexcept:
    """The tape's node for a step, or 0."""
    cdef Step* step
    while slot:
        step = step_at(slot)
        if step.tape == tape and not step.flags & DELETED:
            return slot
        slot = step.next
    return 0


cdef inline int parent_of(Step* node, int position) noexcept:
    """The node that an operand had when this one was recorded, or 0."""
    cdef char* holds = (<PlanFields>node.plan).hold_flags
    if holds != NULL and not holds[position] & IS_TRACKED:
        return 0
    return node_before(node, operands_of(node)[position])


cdef inline int node_before(Step* node, int slot) noexcept:
    cdef int found = 0, index = -1
    cdef Step* step
    while slot:
        step = step_at(slot)
        if step.tape == node.tape and index < step.index < node.index:
            found, index = slot, step.index
        slot = step.next
    return found


cdef inline int parent_count(Step* node) noexcept:
    cdef int role = (<PlanFields>node.plan).role
    return 0 if role == LEAF or role == FOREIGN else arity_of(node)


cdef inline int saved_slot(int slot, Step* node, int position) noexcept:
    """The step at a position among a node's inputs followed by its outputs."""
    cdef int arity = arity_of(node)
    if position < arity:
        return operands_of(node)[position]
    cdef int home = home_of(slot)
    if step_at(home).flags & GROUP:
        return operands_of(step_at(home))[position - arity]
    return home


cdef inline void drop_saved(int slot, Step* node) noexcept:
    cdef int at
    cdef int* saved_at = (<PlanFields>node.plan).saved_at
    if node.flags & SAVING:
        node.flags &= ~SAVING
        for at in range((<PlanFields>node.plan).save_count):
            lose_use(saved_slot(slot, node, saved_at[at]))


cdef inline void count_refs(Step* node, bint is_new) noexcept:
    """Takes or drops a node's refs. An outer tape may track a value that this one only saves."""
    cdef int at
    cdef int* operands = operands_of(node)
    cdef char* holds = (<PlanFields>node.plan).hold_flags
    if node.flags & IN_GROUP:
        return
    for at in range(parent_count(node)):
        if operands[at] if holds == NULL else holds[at]:
            if is_new:
                hold_ref(operands[at])
            else:
                lose_ref(operands[at])


cdef inline bint is_held_by_step(PlanFields plan) noexcept:
    """Any other plan is held by the tape, where the cycle collector can see what it refers to."""
    if plan.role == BUILT_IN:
        return plan.call.is_inert
    return plan.role == LEAF or plan.role == OUTPUT or plan.role == FOREIGN


cdef inline void drop_node(int slot) noexcept:
    cdef Step* node = step_at(slot)
    cdef Step* link
    cdef PyObject* tape = owners[node.tape]
    drop_saved(slot, node)
    count_refs(node, False)
    unlink_node(tape, node)
    if is_held_by_step(<PlanFields>node.plan):
        discard(node.plan)
    if node.flags & HAS_EXTRAS:
        trash.append((<Nodes>tape).extras.pop(slot, None))
    node.plan, node.tape = NULL, 0
    node.flags &= ~(HAS_EXTRAS | DELETED | IN_GROUP | NOTED)
    if node.flags & CHAINED:
        link = step_at(node.value.home)
        while link.next != slot:
            link = step_at(link.next)
        link.next = node.next
        free_slot(slot, node)


cdef inline void unlink_node(PyObject* tape, Step* node) noexcept:
    if node.earlier:
        step_at(node.earlier).later = node.later
    else:
        (<Nodes>tape).first = node.later
    if node.later:
        step_at(node.later).earlier = node.earlier
    else:
        (<Nodes>tape).last = node.earlier
    (<Nodes>tape).size -= 1


cdef enum:
    KEPT_PLAN, KEPT_VALUE, KEPT_LABEL

cdef object NOT_KEPT = object()
cdef int LAST_INDEX = 2**31 - 1
cdef bint review_is_due = False  # While it is, ops go by way of Python.


def take_review():
    global review_is_due
    was_due, review_is_due = review_is_due, False
    return was_due


cdef class Nodes:
    cdef int number, first, last
    cdef Py_ssize_t size
    cdef bint is_finalized
    cdef readonly int count
    cdef dict extras  # By slot: a node's plan, what `keep` gave it, and its label
    cdef public Table plans  # Set if the core may record built-in ops by itself
    cdef public object registry, jax_trace
    cdef public Exits exits
    cdef public Skeleton last_skeleton
    cdef public dict variables
    cdef public bint watches_variables
    cdef readonly set settings_used  # By the calls that it has recorded
    cdef object last_settings
    cdef readonly double saved_bytes
    cdef public double review_at

    def __cinit__(self):
        self.review_at = float("inf")
        self.number, self.extras, self.settings_used = enrol(self), {}, set()

    def __del__(self):
        self.is_finalized = True
        self.drop_all()

    def __dealloc__(self):
        withdraw(self.number)

    def release_nodes(self):
        self.settings_used, self.last_settings = set(), None
        self.drop_all()

    @cython.final
    cdef void drop_all(self) noexcept:
        while self.last:
            drop_node(self.last)
            if dying.size:  # While the steps are in the processor's cache
                free_dying_steps()
        settle()
        return_empty_chunks()

    @cython.final
    cdef inline void write_node(self, int slot, PyObject* plan, int flags) noexcept:
        cdef Step* node = step_at(slot)
        cdef Step* saved
        cdef int at
        node.plan = plan
        node.flags |= flags | SAVING
        count_refs(node, True)
        for at in range((<PlanFields>plan).save_count):
            saved = step_at(saved_slot(slot, node, (<PlanFields>plan).saved_at[at]))
            saved.uses += 1
            if saved.state != INLINE and saved.what != NULL:
                self.add_saved((<SpecFields>spec_in(saved)).byte_count)
        self.link(slot, node)

    @cython.final
    cdef inline void add_saved(self, double size) noexcept:
        global review_is_due
        self.saved_bytes += size
        if self.saved_bytes > self.review_at:
            review_is_due = True

    def count_saved(self, double size):
        self.add_saved(size)

    @cython.final
    cdef inline void link(self, int slot, Step* node) noexcept:
        node.tape, node.index, node.earlier, node.later = self.number, self.count, self.last, 0
        if self.last:
            step_at(self.last).later = slot
        else:
            self.first = slot
        self.last = slot
        self.count += 1
        self.size += 1

    @cython.final
    cdef int attach(
        self, int home, PlanFields plan, int* operands, int arity, bint is_own, int flags
    ) except 0:
        """Gives `home` a node. With `is_own`, the operands are those that `home` was called on."""
        cdef Step* node = step_at(home)
        cdef int slot = home
        cdef list extras = None if is_held_by_step(plan) else [plan, NOT_KEPT, None]
        if self.count == LAST_INDEX:
            raise MemoryError("A tape cannot record more than 2**31 ops. Reset it, or use another.")
        if plan.call is not None and plan.call.settings is not self.last_settings:
            self.settings_used.add(plan.call.settings)
            self.last_settings = plan.call.settings
        if self.is_finalized:
            # A user's finalizer has brought it back to life. Python would not call `__del__` again,
            # and its nodes would name a tape that had been freed, so it now lives for good.
            Py_INCREF(self)
            self.is_finalized = False
        if not is_own or node.plan != NULL:
            slot = new_step(operands, arity)
            step_at(slot).next, node.next = node.next, slot
            node = step_at(slot)
            node.flags, node.value.home = CHAINED, home
        self.write_node(slot, <PyObject*>plan, flags)
        if extras is None:
            Py_INCREF(plan)
        else:
            node.flags |= HAS_EXTRAS
            self.extras[slot] = extras
        return slot

    @cython.final
    cdef inline bint attach_as_before(
        self, int slot, CallFields call, int* operands, int arity
    ) noexcept:
        """`attach`, for a new step whose built-in plan is known. Otherwise it gives False."""
        cdef int at, pattern = 0
        cdef Step* node = step_at(slot)
        if arity > 30 or node.plan != NULL or call.settings is not self.last_settings:
            return False
        for at in range(arity):
            pattern |= (node_in(operands[at], self.number) != 0) << at
        cdef PyObject* plan = call.plans[pattern & 3]
        if (
            plan == NULL
            or (<PlanFields>plan).pattern != pattern
            or (<PlanFields>plan).role != BUILT_IN
        ):
            return False
        if (<PlanFields>plan).stamp != self.plans.stamp or not call.is_inert:
            return False
        if self.count == LAST_INDEX or self.is_finalized:
            return False
        Py_XINCREF(plan)
        self.write_node(slot, plan, 0)
        return True

    @cython.final
    cdef inline PlanFields plan_of(self, CallFields call, int* operands, int arity):
        """The plan for this call with these operands; None if none of them is tracked."""
        cdef int at, pattern = 0
        cdef PlanFields plan
        for at in range(arity):
            if node_in(operands[at], self.number):
                pattern |= 1 << min(at, 30)
        if pattern == 0:
            return None
        if call.plans[pattern & 3] != NULL and arity <= 30:
            plan = <PlanFields>call.plans[pattern & 3]
            if plan.stamp == self.plans.stamp and plan.pattern == pattern:
                return plan
        plan = self.find_plan(
            call, tuple([node_in(operands[at], self.number) != 0 for at in range(arity)])
        )
        if plan.role == BUILT_IN or plan.role == CUT or plan.role == NO_GRADIENT:
            plan.stamp, plan.pattern = self.plans.stamp, pattern
            call.plans[pattern & 3] = <PyObject*>plan
        return plan

    @cython.final
    cdef PlanFields find_plan(self, CallFields call, tuple tracked):
        """A built-in plan does not depend on sizes, so one serves as a model for its family."""
        cdef PlanFields plan, model
        key = (call, tracked)
        plan = self.plans.find(key)
        if plan is not None:
            return plan
        model = None if call.kernel is None else self.plans.find((call.kernel, tracked))
        if model is None:
            plan = lent.plan_for(self.registry, call, tracked)
            if call.kernel is not None and plan.role == BUILT_IN:
                self.plans.store((call.kernel, tracked), plan)
            return plan
        plan = <PlanFields>new_instance(type(model), ())
        setattr(plan, "__dict__", vars(model))
        plan.role, plan.holds, plan.formulas = model.role, model.holds, model.formulas
        plan.saves, plan.saves_outputs = model.saves, model.saves_outputs
        plan.packed_saves, plan.masking = model.packed_saves, model.masking
        plan.unpack()
        plan.call, plan.inputs, plan.outputs = call, call.inputs, call.outputs
        hide_from_gc(plan)
        hide_from_gc(key)
        return self.plans.store(key, plan)

    @cython.final
    cdef inline Node node_at(self, int slot):
        cdef int index = step_at(slot).index  # Making the object can free the node.
        cdef Node node = Node.__new__(Node)
        node.tape, node.slot, node.index = self, slot, index
        return node

    def node_of(self, TensorFields tensor):
        step_of(tensor)
        cdef int slot = node_in(tensor.slot, self.number)
        return self.node_at(slot) if slot else None

    def add_leaf(self, PlanFields plan not None, TensorFields tensor):
        step_of(tensor)
        return step_at(self.attach(tensor.slot, plan, NULL, 0, True, 0)).index

    def add_op(self, PlanFields plan not None, inputs, outputs, output_plans=None):
        cdef Slots operands = slots_of(inputs), results = slots_of(outputs)
        cdef int at, home, slot, arity = len(inputs)
        cdef bint is_own
        if plan.holds is None:
            for at in range(arity):
                if not node_in(operands.items[at], self.number):
                    operands.items[at] = 0
        if output_plans is None:
            home = results.items[0]
            is_own = plan.holds is not None and was_called_on(step_at(home), operands.items, arity)
            return self.node_at(self.attach(home, plan, operands.items, arity, is_own, 0))
        if plan.saves_outputs:
            home = group_of(results.items, len(outputs))
        else:
            home = new_step(NULL, 0)
        hold_ref(home)
        try:
            node = self.node_at(self.attach(home, plan, operands.items, arity, False, 0))
            for at in range(len(outputs)):
                if output_plans[at] is not None:
                    if slot := node_in(results.items[at], self.number):
                        drop_node(slot)
                    self.attach(
                        results.items[at], output_plans[at], &home, 1, False,
                        IN_GROUP if plan.saves_outputs else 0,
                    )
        finally:
            lose_ref(home)
            settle()
        return node

    def delete_node(self, PlanFields leaf not None, TensorFields tensor):
        step_of(tensor)
        cdef int old = node_in(tensor.slot, self.number), slot
        if old == 0:
            return
        # The leaf takes the old node's index and place, where the nodes that used it will find it.
        slot = self.attach(tensor.slot, leaf, NULL, 0, False, DELETED)
        cdef Step* node = step_at(slot)
        unlink_node(<PyObject*>self, node)
        node.index, node.earlier, node.later = step_at(old).index, old, step_at(old).later
        if node.later:
            step_at(node.later).earlier = slot
        else:
            self.last = slot
        step_at(old).later = slot
        self.size += 1
        drop_node(old)
        settle()

    def nodes_from(self, int index):
        cdef int slot = self.last, count = 0, at
        while slot and step_at(slot).index >= index:
            slot, count = step_at(slot).earlier, count + 1
        # Making the objects can free nodes, so the list is read before any is made.
        cdef Slots found = Slots(2 * count)
        slot, at = self.last, 0
        while slot and at < count and step_at(slot).index >= index:
            found.items[2 * at], found.items[2 * at + 1] = slot, step_at(slot).index
            slot, at = step_at(slot).earlier, at + 1
        return [
            self.node_at(found.items[2 * at])
            for at in range(at - 1, -1, -1)
            if self.has_node(found.items[2 * at], found.items[2 * at + 1])
        ]

    def move_to_end(self, nodes):
        cdef Node node
        cdef dict new_indices = {}
        for node in nodes:
            if self.has_node(node.slot, node.index):
                new_indices[node.index] = self.count
                unlink_node(<PyObject*>self, step_at(node.slot))
                self.link(node.slot, step_at(node.slot))
                step_at(node.slot).flags &= ~NOTED
        return new_indices

    def skeleton(self, targets=None):
        return skeleton_of(self) if targets is None else skeleton_behind(self, list(targets))

    def note_exit(self, way, tensors, variable=None, site=None):
        cdef Slots slots = slots_of(tensors)
        note_exit(self, way, slots.items, len(tensors), variable, site, "")

    @cython.final
    cdef inline bint has_node(self, int slot, int index) noexcept:
        """Whether a node that was in this slot still is. Its chunk may have been freed since."""
        if chunks[slot >> CHUNK_BITS] == NULL:
            return False
        return step_at(slot).tape == self.number and step_at(slot).index == index

    @cython.final
    cdef tuple saved_tensors(self, int slot, int index):
        cdef PlanFields plan = <PlanFields>step_at(slot).plan
        cdef list saved = []
        cdef int position
        for position in plan.saves:
            # Making an object can run the cycle collector, and so free the node or the whole tape.
            if not (self.has_node(slot, index) and step_at(slot).flags & SAVING):
                return ()
            if position < arity_of(step_at(slot)):
                saved.append(handle_of(saved_slot(slot, step_at(slot), position)))
            else:
                saved.append(handle_of_value(saved_slot(slot, step_at(slot), position)))
        return tuple(saved)

    @cython.final
    cdef object saved_by(self, int slot, int index):
        if not self.has_node(slot, index):
            return ()
        if step_at(slot).flags & HAS_EXTRAS and self.extras[slot][KEPT_VALUE] is not NOT_KEPT:
            return self.extras[slot][KEPT_VALUE]
        return self.saved_tensors(slot, index)

    @cython.final
    cdef int set_extra(self, int slot, int index, int field, value) except -1:
        fresh = [None, NOT_KEPT, None]
        if self.has_node(slot, index):
            step_at(slot).flags |= HAS_EXTRAS
            if field == KEPT_VALUE:
                drop_saved(slot, step_at(slot))
            self.extras.setdefault(slot, fresh)[field] = value
            settle()
        return 0


cdef bint was_called_on(Step* step, int* operands, int arity) noexcept:
    cdef int at
    if not step.flags & HAS_CALL or arity_of(step) != arity:
        return False
    for at in range(arity):
        if operands_of(step)[at] != operands[at]:
            return False
    return True


cdef int group_of(int* outputs, int count) except 0:
    """Makes an op's outputs live and die together, since its rule may use one that was dropped."""
    cdef int at, group = -step_at(outputs[0]).refs
    if group > 0:
        return group
    group = new_step(outputs, count)
    step_at(group).flags = GROUP
    for at in range(count):
        step_at(group).refs += step_at(outputs[at]).refs
        step_at(outputs[at]).refs = -group
    return group


@cython.final
cdef class Node:
    """A view of one node, which does not keep it alive."""

    cdef Nodes tape
    cdef int slot
    cdef readonly int index

    cdef inline bint is_live(self) noexcept:
        return self.tape is not None and self.tape.has_node(self.slot, self.index)

    @property
    def plan(self):
        return <object>step_at(self.slot).plan if self.is_live() else None

    @property
    def parents(self):
        cdef list indices = []
        cdef int parent
        while self.is_live() and len(indices) < parent_count(step_at(self.slot)):
            parent = parent_of(step_at(self.slot), len(indices))
            indices.append(step_at(parent).index if parent else -1)
        return tuple(indices)

    def parent(self, int position):
        if not self.is_live() or not 0 <= position < parent_count(step_at(self.slot)):
            return None
        cdef int parent = parent_of(step_at(self.slot), position)
        return self.tape.node_at(parent) if parent else None

    @property
    def saved(self):
        return self.tape.saved_by(self.slot, self.index) if self.is_live() else ()

    def keep(self, saved):
        self.tape.set_extra(self.slot, self.index, KEPT_VALUE, saved)

    @property
    def label(self):
        if self.is_live() and step_at(self.slot).flags & HAS_EXTRAS:
            return self.tape.extras[self.slot][KEPT_LABEL]
        return None

    @label.setter
    def label(self, label):
        self.tape.set_extra(self.slot, self.index, KEPT_LABEL, label)
