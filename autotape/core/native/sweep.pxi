# The reverse sweep: visits a tape's nodes from the last to the first, and logs each one's gradient.
#
# A node's rule runs in Python until it has come up often enough to be worth tracing. From then on
# its template is copied into the log, and no Python runs for it.

cdef enum:
    MAX_TEMPLATES = 16  # Of one plan
    MAX_TEMPLATE_INPUTS = 64  # The wanted ones are bits of a word.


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


cdef Skeleton skeleton_of(Nodes tape):
    cdef Skeleton skeleton = Skeleton.__new__(Skeleton)
    skeleton.plans, skeleton.tensors, skeleton.labels_by_index = [], [], {}
    reserve(&skeleton.slots, tape.size)
    reserve(&skeleton.indices, tape.size)
    reserve(&skeleton.ends, tape.size)
    reserve(&skeleton.parents, 2 * tape.size)
    cdef int slot = tape.first, at, parent
    cdef Py_ssize_t position
    cdef Step* node
    try:
        # For the length of this loop, which runs no Python, `earlier` is a node's position.
        while slot:
            node = step_at(slot)
            node.earlier = skeleton.slots.size
            push(&skeleton.slots, slot)
            push(&skeleton.indices, node.index)
            reserve(&skeleton.parents, parent_count(node))
            for at in range(parent_count(node)):
                parent = parent_of(node, at)
                push(&skeleton.parents, step_at(parent).earlier if parent else -1)
            push(&skeleton.ends, skeleton.parents.size)
            skeleton.plans.append(<object>node.plan)
            if node.flags & HAS_EXTRAS and tape.extras[slot][KEPT_LABEL] is not None:
                skeleton.labels_by_index[node.index] = tape.extras[slot][KEPT_LABEL]
            slot = node.later
    finally:
        slot = 0
        for position in range(skeleton.slots.size):
            step_at(skeleton.slots.items[position]).earlier = slot
            slot = skeleton.slots.items[position]
    return skeleton


@cython.final
cdef class TracedRule:
    """A rule's template, and the arguments that it was traced for."""

    cdef object context
    cdef PyObject* gradient_spec  # The two are kept alive by `specs`.
    cdef PyObject* total_spec
    cdef tuple specs
    cdef uint64_t wanted
    cdef Template template  # None if the rule cannot be traced
    cdef tuple positions  # The input that each output is a term for
    cdef tuple numbers  # Its last inputs
    cdef bint adds_in_place  # Whether its term for the first input includes the total so far


cdef enum:
    IS_NEEDED = 1
    IS_SOURCE = 2


@cython.final
cdef class Sweep:
    cdef Nodes tape
    cdef Skeleton skeleton
    cdef object rules, context
    cdef object owner  # The tape that makes `rules`, if they were not given
    cdef bint is_plain  # Whether a built-in rule's formulas need nothing done around them
    cdef ThreadFields state
    cdef Flags flags
    cdef int* totals  # By position: the held slot of the gradient so far, or 0
    cdef char* marks
    cdef Vector registers
    cdef dict of_outputs  # By an op's position: its outputs' gradients

    def __dealloc__(self):
        PyMem_RawFree(self.totals)
        PyMem_RawFree(self.marks)
        free_vector(&self.registers)

    cdef object python_rules(self):
        if self.rules is None:
            self.rules = self.owner._rules()
        return self.rules

    cdef int mark_sources(self, indices) except -1:
        cdef Py_ssize_t position
        for index in indices:
            if (position := self.skeleton.position_of(index)) >= 0:
                self.marks[position] = IS_NEEDED | IS_SOURCE
        return 0

    cdef int seed(self, int index, gradient) except -1:
        cdef Py_ssize_t position = self.skeleton.position_of(index)
        return self.add(position, gradient) if position >= 0 and self.marks[position] else 0

    cdef int mark_needed(self) except -1:
        """A node is needed if it is a source, or depends on one through differentiable ops."""
        cdef Skeleton skeleton = self.skeleton
        cdef Py_ssize_t position, at
        cdef int parent
        for position in range(skeleton.slots.size):
            if (<PlanFields>skeleton.plans[position]).role != CUT:
                for at in range(skeleton.first_parent(position), skeleton.ends.items[position]):
                    parent = skeleton.parents.items[at]
                    if parent >= 0 and self.marks[parent]:
                        self.marks[position] |= IS_NEEDED
        return 0

    cdef int run(self, dict found, bint consume) except -1:
        cdef Skeleton skeleton = self.skeleton
        cdef bint watches = self.rules is not None and self.rules.watches
        cdef Py_ssize_t position
        cdef int slot, index, parent
        cdef PlanFields plan
        for position in range(skeleton.slots.size - 1, -1, -1):
            slot, index = skeleton.slots.items[position], skeleton.indices.items[position]
            plan = <PlanFields>skeleton.plans[position]
            if position % 256 == 255:
                PyErr_CheckSignals()
            if not self.tape.has_node(slot, index):  # A rule has changed the tape.
                continue
            if self.totals[position]:
                self.finish_total(position, slot, watches)
                if self.marks[position] & IS_SOURCE:
                    found[index] = handle_of(self.totals[position])
                if plan.role == OUTPUT:
                    parent = skeleton.parents.items[skeleton.first_parent(position)]
                    given = self.of_outputs.setdefault(parent, {})
                    given[plan.position] = handle_of(self.totals[position])
                    given = None
                elif plan.role != LEAF and self.tape.has_node(slot, index):
                    self.pass_on(position, plan, None)
                let_all_go(self.totals + position, 1)
            elif self.of_outputs and position in self.of_outputs:
                self.pass_on(position, plan, self.of_outputs.pop(position))
            if consume and self.tape.has_node(slot, index):
                if step_at(slot).flags & HAS_EXTRAS:
                    self.tape.set_extra(slot, index, KEPT_VALUE, ())
                else:
                    drop_saved(slot)
                    settle()
        return 0

    cdef inline int finish_total(self, Py_ssize_t position, int slot, bint watches) except -1:
        """Every later node has added its term by now."""
        cdef SpecFields spec = <SpecFields>spec_in(step_at(home_of(slot)))
        cdef Node node = self.tape.node_at(slot) if watches else None
        if spec.element.itemsize <= 2:  # Sums of half precision are kept wider.
            total = self.python_rules().narrowed(handle_of(self.totals[position]), spec)
            self.set_total(position, total)
        if watches:
            self.set_total(position, self.rules.reached(node, handle_of(self.totals[position])))
        return 0

    cdef int set_total(self, Py_ssize_t position, TensorFields total) except -1:
        step_of(total)
        hold(total.slot)
        self.take_total(position, total.slot)
        return 0

    cdef inline void take_total(self, Py_ssize_t position, int slot) noexcept:
        if self.totals[position]:
            let_go(self.totals[position])
        self.totals[position] = slot

    cdef inline int add_term(self, Py_ssize_t position, int term) except -1:
        cdef int pair[2]
        cdef int total = 0
        cdef PyObject* spec = spec_in(step_at(term))
        pair[0], pair[1] = self.totals[position], term
        if pair[0] == 0:
            hold(term)
            self.totals[position] = term
        elif spec == spec_in(step_at(pair[0])) and (<SpecFields>spec).element.itemsize > 2:
            try:
                call = recent_call(lent.add, spec, spec, None, self.flags)
                emit(self.state, call, pair, 2, &total)
            finally:
                if total:
                    self.take_total(position, total)
        else:
            self.set_total(position, self.python_rules().add(handle_of(pair[0]), handle_of(term)))
        return 0

    cdef int add(self, Py_ssize_t position, term) except -1:
        if type(term) is lent.tensor_type:
            step_of(<TensorFields>term)
            return self.add_term(position, (<TensorFields>term).slot)
        total = handle_of(self.totals[position]) if self.totals[position] else None
        return self.set_total(position, self.python_rules().add(total, term))

    cdef int pass_on(self, Py_ssize_t position, PlanFields plan, dict given) except -1:
        """Adds an op's terms to the totals of the inputs that are needed."""
        cdef int* parents = self.skeleton.parents.items + self.skeleton.first_parent(position)
        cdef int arity = self.skeleton.ends.items[position] - self.skeleton.first_parent(position)
        cdef int at, slot = self.skeleton.slots.items[position]
        cdef uint64_t wanted = 0
        cdef TracedRule traced
        for at in range(arity):
            if parents[at] >= 0 and self.marks[parents[at]]:
                wanted |= (<uint64_t>1) << min(at, MAX_TEMPLATE_INPUTS - 1)
        if wanted == 0 and given is None:
            return 0
        if given is None and plan.role == BUILT_IN and self.context is not None:
            if arity < MAX_TEMPLATE_INPUTS:
                traced = self.traced_rule(plan, self.totals[position], parents, arity, wanted)
                if not self.tape.has_node(slot, self.skeleton.indices.items[position]):
                    return 0
                if traced is not None and step_at(slot).flags & SAVING:
                    return self.replay(traced, plan, slot, self.totals[position], parents)
        node = self.tape.node_at(slot)
        saved = self.tape.saved_by(slot, node.index)
        if not node.is_live():  # A finalizer has changed the tape.
            return 0
        mask = [parents[at] >= 0 and self.marks[parents[at]] != 0 for at in range(arity)]
        if given is None and self.is_plain and plan.formulas is not None:
            terms = self.run_formulas(plan, saved, handle_of(self.totals[position]), mask)
        else:
            if given is None:
                given = {0: handle_of(self.totals[position])}
            terms = self.python_rules().terms(node, plan, saved, given, mask)
        for at, term in terms:
            if not 0 <= at < arity or parents[at] < 0:
                raise IndexError(at)
            self.add(parents[at], term)
        return 0

    cdef list run_formulas(self, PlanFields plan, tuple saved, gradient, list wanted):
        """`rules.terms`, for a plan that has `formulas`. New shapes come this way."""
        cdef tuple known = saved + plan.call.inputs + plan.call.outputs
        cdef list terms = [], arguments
        cdef int at, position
        for position, formula, parameters in plan.formulas:
            if position < 0 or wanted[position]:
                arguments = [gradient]
                for parameter in <tuple?>parameters:
                    if type(parameter) is int:
                        arguments.append(known[<int>parameter])
                    elif type(parameter) is str:
                        arguments.append(plan.call.attrs[parameter])
                    elif parameter is None:
                        arguments.append(wanted)
                    else:
                        arguments.append(tuple([known[at] for at in parameter]))
                result = formula(*arguments)
                if position < 0:
                    for at, term in enumerate(result):
                        if term is not None and at < len(wanted) and wanted[at]:
                            terms.append((at, term))
                elif result is not None:
                    terms.append((position, result))
        for at in range(len(terms)):
            position, term = terms[at]
            spec = <SpecFields>plan.call.inputs[position]
            if spec.weak or type(term) is not lent.tensor_type or term._spec is not spec:
                terms[at] = position, self.python_rules().fitted(plan, position, term)
        return terms

    cdef inline TracedRule traced_rule(
        self, PlanFields plan, int gradient, int* parents, int arity, uint64_t wanted
    ):
        cdef PyObject* gradient_spec = spec_in(step_at(gradient))
        cdef PyObject* total_spec = <PyObject*>None
        cdef TracedRule traced
        cdef int at
        if wanted & 1 and self.totals[parents[0]]:
            total_spec = spec_in(step_at(self.totals[parents[0]]))
        if plan.templates is not None:
            for each in plan.templates:
                traced = <TracedRule>each
                if traced.gradient_spec == gradient_spec and traced.wanted == wanted:
                    if traced.context is self.context:
                        if not traced.adds_in_place or traced.total_spec == total_spec:
                            return None if traced.template is None else traced
        # Where every log compiles, a rule is traced at once, so the first log is like later ones.
        if self.state.log.interprets and plan.direct_runs < lent.runs_before_tracing:
            plan.direct_runs += 1
            return None
        traced = TracedRule.__new__(TracedRule)
        traced.context, traced.wanted = self.context, wanted
        traced.gradient_spec, traced.total_spec = gradient_spec, total_spec
        traced.specs = (<object>gradient_spec, <object>total_spec)
        mask = [wanted >> at & 1 != 0 for at in range(arity)]
        found = self.python_rules().template(plan, traced.specs[0], traced.specs[1], mask)
        if found is not None:
            traced.template, traced.positions, traced.numbers, traced.adds_in_place = found
        plan.templates = [traced, *(plan.templates or [])[: MAX_TEMPLATES - 1]]
        return None if traced.template is None else traced

    cdef inline int replay(
        self, TracedRule traced, PlanFields plan, int slot, int gradient, int* parents
    ) except -1:
        """The inputs are the saved values, the gradient, the total if it is taken, and numbers."""
        cdef Template template = traced.template
        cdef int at, count = 0, result, position
        reserve(&self.registers, template.register_count + template.widest + len(plan.saves) + 2)
        cdef int* registers = self.registers.items
        memset(registers, 0, template.register_count * sizeof(int))
        for saved in plan.saves:
            registers[count] = saved_slot(slot, <Py_ssize_t>saved)
            count += 1
        registers[count] = gradient
        count += 1
        if traced.adds_in_place and self.totals[parents[0]]:
            registers[count] = self.totals[parents[0]]
            count += 1
        for at in range(count):
            hold(registers[at])
        try:
            for number in traced.numbers:
                registers[count] = step_with(self.flags.int_spec, number)
                count += 1
            template.splice(self.state, None, registers)
            for at in range(template.outputs.size):
                result, position = registers[template.outputs.items[at]], traced.positions[at]
                if position == 0 and traced.adds_in_place:
                    hold(result)
                    self.take_total(parents[0], result)
                else:
                    self.add_term(parents[position], result)
        finally:
            let_all_go(registers, template.register_count)
        return 0


cdef Sweep new_sweep(Nodes tape, Skeleton skeleton, Flags flags):
    cdef Sweep work = Sweep.__new__(Sweep)
    work.tape, work.skeleton, work.of_outputs = tape, skeleton, {}
    work.state, work.flags = thread_state(), flags
    work.totals = <int*>allocate_zeros(skeleton.slots.size * sizeof(int))
    work.marks = <char*>allocate_zeros(skeleton.slots.size)
    return work


def sweep(Nodes tape not None, Skeleton skeleton not None, seeds, sources, rules, bint consume):
    cdef Sweep work = new_sweep(tape, skeleton, exact_flags(thread_state()))
    cdef dict found = {}
    work.rules, work.context, work.is_plain = rules, rules.context, rules.is_plain
    try:
        work.mark_sources(sources)
        work.mark_needed()
        for index, seed in seeds:
            work.seed(index, seed)
        work.run(found, consume)
    finally:
        let_all_go(work.totals, skeleton.slots.size)
    return found
