# A copy of a tape's structure, which stays as it is while rules run and nodes are freed.

cdef enum:
    ALL_MASKING = 63
    HAS_A_SOURCE = 128


@cython.final
cdef class Skeleton:
    """A tape's structure at one moment, in flat arrays. It holds no value."""

    cdef list plans
    cdef Vector slots, indices
    cdef Vector ends  # Of each node's entries in `parents`
    cdef Vector parents  # Positions in this skeleton, or -1
    cdef dict labels_by_index
    cdef list tensors

    def __dealloc__(self):
        free_vector(&self.slots)
        free_vector(&self.indices)
        free_vector(&self.ends)
        free_vector(&self.parents)

    cdef int make_room(self, Py_ssize_t nodes) except -1:
        reserve(&self.slots, nodes)
        reserve(&self.indices, nodes)
        reserve(&self.ends, nodes)
        return reserve(&self.parents, 2 * nodes)

    cdef inline int add_node(self, Nodes tape, int slot, Step* node, bint is_numbered) except -1:
        """There is room for it. With `is_numbered`, each parent's `earlier` is its position."""
        cdef Py_ssize_t position = self.slots.size
        cdef int at, parent, count = parent_count(node)
        reserve(&self.parents, count)
        cdef int* parents = self.parents.items + self.parents.size
        for at in range(count):
            parent = parent_of(node, at)
            if parent == 0:
                parents[at] = -1
            elif is_numbered:
                parents[at] = step_at(parent).earlier
            else:
                parents[at] = self.position_of(step_at(parent).index)
        self.parents.size += count
        self.slots.items[position], self.indices.items[position] = slot, node.index
        self.ends.items[position] = self.parents.size
        self.slots.size = self.indices.size = self.ends.size = position + 1
        if is_numbered:
            node.earlier = position
        self.plans.append(<object>node.plan)
        if node.flags & HAS_EXTRAS and tape.extras[slot][KEPT_LABEL] is not None:
            self.labels_by_index[node.index] = tape.extras[slot][KEPT_LABEL]
        return 0

    cdef inline int first_parent(self, Py_ssize_t position) noexcept:
        return self.ends.items[position - 1] if position else 0

    cdef Py_ssize_t position_of(self, int index) noexcept:
        cdef Py_ssize_t low = 0, high = self.indices.size, middle
        while low < high:
            middle = (low + high) // 2
            if self.indices.items[middle] < index:
                low = middle + 1
            else:
                high = middle
        return low if low < self.indices.size and self.indices.items[low] == index else -1

    def keys(self):
        cdef list keys = [], key
        cdef Py_ssize_t position, at
        cdef int parent
        for position in range(self.indices.size):
            key = [self.plans[position], self.indices.items[position]]
            for at in range(self.first_parent(position), self.ends.items[position]):
                parent = self.parents.items[at]
                key.append(-1 if parent < 0 else self.indices.items[parent])
            keys.append(tuple(key))
        return tuple(keys)

    def masking(self, sources):
        cdef Slots found = self.masking_from(sources)
        cdef Py_ssize_t position
        return {
            self.indices.items[position]: (
                found.items[position] & ALL_MASKING, found.items[position] >> 8 & ALL_MASKING
            )
            for position in range(self.slots.size)
            if found.items[position]
        }

    cdef Slots masking_from(self, sources):
        """By position: a node's `Masking` in the low byte, and its ancestors' in the next."""
        cdef Slots found = Slots(self.slots.size)
        cdef Py_ssize_t position, at
        cdef int parent, behind, own
        cdef PyObject* plan
        for index in sources:
            if (position := self.position_of(index)) >= 0:
                found.items[position] = HAS_A_SOURCE
        for position in range(self.slots.size):
            behind = 0
            for at in range(self.first_parent(position), self.ends.items[position]):
                if (parent := self.parents.items[at]) >= 0:
                    behind |= found.items[parent]
            plan = PyList_GET_ITEM(self.plans, position)
            if behind and (<PlanFields>plan).role != CUT:
                own = (<PlanFields>plan).masking
                if own & SCALES and self.saves_an_ordinary_number(position):
                    own = 0
                found.items[position] = HAS_A_SOURCE | own | (behind | behind << 8) & 0xFF00
        return found

    cdef inline bint saves_an_ordinary_number(self, Py_ssize_t position) noexcept:
        cdef int slot = self.slots.items[position]
        if chunks[slot >> CHUNK_BITS] == NULL:
            return False
        cdef Step* node = step_at(slot)
        if node.plan != PyList_GET_ITEM(self.plans, position) or not node.flags & SAVING:
            return False
        cdef Step* saved = step_at(saved_slot(slot, node, (<PlanFields>node.plan).saved_at[0]))
        if holds_an_int(saved):
            return <object>saved.value.object != 0
        if saved.state != OBJECT or type(<object>saved.value.object) is not float:
            return False
        return isnormal(PyFloat_AS_DOUBLE(<object>saved.value.object))

    cpdef bint may_need_guards(self, sources, masked_seeds) except -1:
        cdef Slots found = self.masking_from(sources)
        cdef Py_ssize_t position
        cdef int own, behind
        for position in range(self.slots.size):
            own, behind = found.items[position], found.items[position] >> 8
            if (
                own & NESTS
                or own & HIDES and behind & SPOILS
                or own & HIDES_FINITE and behind & SINGULAR
                or own & SINGULAR and behind & SCALES
            ):
                return True
        for index in masked_seeds:
            if (position := self.position_of(index)) >= 0:
                if (found.items[position] | found.items[position] >> 8) & SPOILS:
                    return True
        return False

    def distinct_plans(self):
        return set(self.plans)

    def replace_plans(self, replacement):
        self.plans = [<PlanFields?>replacement(plan) for plan in self.plans]

    def labels(self):
        return self.labels_by_index

    def remember_tensors(self, Nodes tape not None):
        cdef Py_ssize_t position
        cdef PyObject* tensor
        cdef int slot
        for position in range(self.slots.size):
            slot = self.slots.items[position]
            if tape.has_node(slot, self.indices.items[position]):
                tensor = step_at(home_of(slot)).tensor
                if tensor != NULL and reference_count(tensor) and not step_at(slot).flags & DELETED:
                    handle = <object>tensor
                    self.tensors.append(PyWeakref_NewRef(handle, None))
                    self.tensors.append(self.indices.items[position])

    def index_of(self, tensor):
        cdef Py_ssize_t at
        for at in range(0, len(self.tensors), 2):
            if self.tensors[at]() is tensor:
                return self.tensors[at + 1]
        return None


cdef Skeleton empty_skeleton():
    cdef Skeleton skeleton = Skeleton.__new__(Skeleton)
    skeleton.plans, skeleton.tensors, skeleton.labels_by_index = [], [], {}
    return skeleton


cdef Skeleton skeleton_of(Nodes tape):
    cdef Skeleton skeleton = empty_skeleton()
    skeleton.make_room(tape.size)
    cdef int slot = tape.first
    cdef Py_ssize_t position
    try:
        # For the length of this loop, which runs no Python, `earlier` is a node's position.
        while slot:
            skeleton.add_node(tape, slot, step_at(slot), True)
            slot = step_at(slot).later
    finally:
        slot = 0
        for position in range(skeleton.slots.size):
            step_at(skeleton.slots.items[position]).earlier = slot
            slot = skeleton.slots.items[position]
    return skeleton


cdef Skeleton skeleton_behind(Nodes tape, list targets):
    """Of the nodes that the targets depend on, unless those are much of the tape."""
    cdef Skeleton skeleton = empty_skeleton()
    cdef Slots roots = slots_of(targets)
    cdef Vector found = Vector(NULL, 0, 0)
    cdef Py_ssize_t at
    try:
        if not find_ancestors(tape, roots.items, len(targets), &found, tape.size // 4):
            return skeleton_of(tape)
        qsort(found.items, found.size, sizeof(int), compare_nodes)
        skeleton.make_room(found.size)
        for at in range(found.size):
            skeleton.add_node(tape, found.items[at], step_at(found.items[at]), False)
    finally:
        free_vector(&found)
    return skeleton


cdef bint find_ancestors(
    Nodes tape, int* roots, int count, Vector* found, Py_ssize_t limit
) noexcept:
    """False if there are more than `limit`. Meanwhile, a negative `later` marks a node as found."""
    cdef Py_ssize_t at, visited = 0
    cdef Step* node
    for at in range(count):
        find_node(node_in(roots[at], tape.number), found)
    while visited < found.size <= limit:
        node = step_at(found.items[visited])
        visited += 1
        for at in range(parent_count(node)):
            find_node(parent_of(node, at), found)
    for at in range(found.size):
        step_at(found.items[at]).later = ~step_at(found.items[at]).later
    return found.size <= limit


cdef inline void find_node(int slot, Vector* found) noexcept:
    if slot and step_at(slot).later >= 0:
        step_at(slot).later = ~step_at(slot).later
        push(found, slot)


cdef int compare_nodes(const void* a, const void* b) noexcept nogil:
    cdef int first = step_at((<int*>a)[0]).index, second = step_at((<int*>b)[0]).index
    return (first > second) - (first < second)
