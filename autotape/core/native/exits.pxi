# Notes of where tracked values left a tape, from which `explain` tells why a gradient is None.
# A loop may read a value at every step, so taking a note must cost less than an op.

cdef enum:
    MAX_ANCESTORS = 64


@cython.final
cdef class Exits:
    cdef public object entry
    cdef readonly list entries
    cdef readonly bint overflowed
    cdef Py_ssize_t limit
    cdef dict counts
    cdef Vector ancestry  # For each node: its index, how many parents it has, and their indices

    def __init__(self, limit):
        self.entries, self.counts, self.limit = [], {}, limit

    def __dealloc__(self):
        free_vector(&self.ancestry)

    def parents(self):
        cdef dict parents = {}
        cdef Py_ssize_t at = 0, count, number
        while at < self.ancestry.size:
            count = self.ancestry.items[at + 1]
            indices = [self.ancestry.items[at + 2 + number] for number in range(count)]
            parents.setdefault(self.ancestry.items[at], tuple(indices))
            at += 2 + count
        return parents


cdef inline int note_exit_of(Nodes tape, way, int* slots, int count, str method) except -1:
    """`note_exit`, if the tape tracks any of them."""
    cdef int at
    if tape.exits is not None:
        for at in range(count):
            if node_in(slots[at], tape.number):
                return note_exit(tape, way, slots, count, None, None, method)
    return 0


cdef int note_exit(Nodes tape, way, int* slots, int count, variable, site, str method) except -1:
    cdef Exits exits = tape.exits
    cdef int at, node
    if exits is None:
        return 0
    cdef Py_ssize_t earlier = exits.counts.get(way, 0)
    if earlier >= exits.limit:
        exits.overflowed = True
        return 0
    exits.counts[way] = earlier + 1
    if site is None:
        site = user_site(method)
    cdef list indices = []
    for at in range(count):
        if node := node_in(slots[at], tape.number):
            indices.append(step_at(node).index)
    exits.entries.append((way, site, tape.count, indices, variable))
    # The value's nodes may be freed, so their ancestry is kept. A read also runs the log, which
    # costs more than a longer walk.
    note_ancestry(tape, slots, count, MAX_ANCESTORS if way is lent.export else len(indices) + 1)
    return 0


cdef Vector unvisited


cdef int note_ancestry(Nodes tape, int* slots, int count, int budget) except -1:
    cdef int at, parent
    cdef Step* node
    cdef Vector* ancestry = &tape.exits.ancestry
    unvisited.size = 0
    for at in range(count):
        if parent := node_in(slots[at], tape.number):
            push(&unvisited, parent)
    while unvisited.size and budget:
        unvisited.size -= 1
        node = step_at(unvisited.items[unvisited.size])
        if node.flags & NOTED:
            continue
        reserve(ancestry, 2 + parent_count(node))
        node.flags |= NOTED
        budget -= 1
        push(ancestry, node.index)
        push(ancestry, parent_count(node))
        for at in range(parent_count(node)):
            parent = parent_of(node, at)
            push(ancestry, step_at(parent).index if parent else -1)
            if parent:
                push(&unvisited, parent)
    return 0
