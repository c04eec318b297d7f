# The reverse sweep: visits a tape's nodes from the last to the first, and logs each one's gradient.
#
# A node's rule runs in Python until it has come up often enough to be worth tracing. From then on
# its template is copied into the log, and no Python runs for it. A template of scalars is not even
# logged: it runs at once, and its results are added up as C doubles.

cdef enum:
    MAX_TEMPLATES = 16  # Of one plan
    MAX_TEMPLATE_INPUTS = 64  # The wanted ones are bits of a word.
    MAX_PATTERNS = 256  # Of one kernel's rules
    IN_SUMS = -1  # In place of a total's slot


@cython.final
cdef class TracedRule:
    """A rule's template, and the arguments that it was traced for."""

    cdef object context
    cdef PyObject* gradient_spec  # The three are kept alive by `specs`.
    cdef PyObject* total_spec
    cdef PyObject* reach_spec
    cdef tuple specs
    cdef uint64_t wanted
    cdef Template template  # None if the rule cannot be traced
    cdef tuple positions  # The input that each output is a term for
    cdef tuple numbers  # Its last inputs
    cdef bint adds_in_place  # Whether its term for the first input includes the total so far
    cdef bytes packed_positions
    cdef ScalarProgram program  # The template again, if it is one of scalars
    cdef Resizable resizable  # The template for other sizes, if it can have them

    cdef TracedRule resized(self, PlanFields plan, SizeList* sizes, total_spec):
        """The rule for another plan of its family, or None."""
        cdef tuple known = plan.call.inputs + plan.call.outputs
        cdef list specs = [known[at] for at in plan.saves]
        cdef int number
        specs.append(plan.call.outputs[0])
        if self.adds_in_place and total_spec is not None:
            specs.append(total_spec)
        specs += self.template.specs[len(specs) : self.template.input_count]
        cdef TracedRule traced = TracedRule.__new__(TracedRule)
        traced.template = self.resizable.resized(specs, sizes, plan.call)
        if traced.template is None:
            return None
        for number in range(len(self.positions)):
            term = <SpecFields>traced.template.specs[traced.template.outputs.items[number]]
            if term.shape != (<SpecFields>known[self.positions[number]]).shape:
                return None
        traced.positions, traced.numbers = self.positions, self.numbers
        traced.adds_in_place, traced.packed_positions = self.adds_in_place, self.packed_positions
        hide_from_gc(traced)
        hide_from_gc(specs)
        return traced


cdef enum:
    IS_NEEDED = 1
    IS_SOURCE = 2


@cython.final
cdef class Sweep:
    cdef Nodes tape
    cdef Skeleton skeleton
    cdef object rules, context
    cdef object owner  # The tape that makes `rules`, if they were not given
    cdef bint computes  # Whether scalar programs may run
    cdef bint is_plain  # Whether a built-in rule's formulas need nothing done around them
    cdef ThreadFields state
    cdef Flags flags
    cdef int* totals  # By position: the held slot of the gradient so far, IN_SUMS or 0
    cdef double* sums
    cdef SpecFields double_spec
    cdef char* marks
    cdef Vector registers
    cdef dict reaches  # None if no rule needs guards
    cdef TensorFields reach  # Of the node that is being visited, or None
    cdef dict of_outputs  # By an op's position: its outputs' gradients

    def __dealloc__(self):
        PyMem_RawFree(self.totals)
        PyMem_RawFree(self.sums)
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
        cdef int parent, role
        for position in range(skeleton.slots.size):
            role = (<PlanFields>PyList_GET_ITEM(skeleton.plans, position)).role
            if role == FOREIGN:
                self.marks[position] |= IS_NEEDED
            elif role != CUT:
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
        self.computes = (
            self.context is not None and not recording_threads and computes_at_once(self.state)
        )
        for position in range(skeleton.slots.size - 1, -1, -1):
            slot, index = skeleton.slots.items[position], skeleton.indices.items[position]
            if position % 256 == 255:
                PyErr_CheckSignals()
            if not self.tape.has_node(slot, index):  # A rule has changed the tape.
                continue
            if self.reaches is not None:
                self.reach = self.reaches.pop(index, None)
            if (
                self.computes
                and self.marks[position] == IS_NEEDED
                and self.pass_on_as_before(position, slot)
            ):
                self.take_total(position, 0)
                if consume and self.tape.has_node(slot, index):
                    drop_saved(slot, step_at(slot))
                settle()
                continue
            plan = <PlanFields>skeleton.plans[position]
            if self.totals[position]:
                if plan.role == FOREIGN:
                    raise (<object>plan).error()
                if self.totals[position] != IN_SUMS:
                    self.finish_total(position, slot, watches)
                if self.marks[position] & IS_SOURCE:
                    found[index] = handle_of(self.total(position))
                if plan.role == OUTPUT:
                    parent = skeleton.parents.items[skeleton.first_parent(position)]
                    given = self.of_outputs.setdefault(parent, {})
                    given[plan.position] = handle_of(self.total(position))
                    given = None
                elif plan.role != LEAF and self.tape.has_node(slot, index):
                    self.pass_on(position, plan, None)
                self.take_total(position, 0)
                settle()
            elif self.of_outputs and position in self.of_outputs:
                self.pass_on(position, plan, self.of_outputs.pop(position))
            if consume and self.tape.has_node(slot, index):
                if step_at(slot).flags & HAS_EXTRAS:
                    self.tape.set_extra(slot, index, KEPT_VALUE, ())
                else:
                    drop_saved(slot, step_at(slot))
                    settle()
        return 0

    cdef inline bint pass_on_as_before(self, Py_ssize_t position, int slot) except -1:
        """`pass_on`, if the scalar program that the plan got last serves again."""
        cdef PyObject* plan = PyList_GET_ITEM(self.skeleton.plans, position)
        if (<PlanFields>plan).templates is None or self.totals[position] == 0:
            return False
        cdef PyObject* traced = PyList_GET_ITEM((<PlanFields>plan).templates, 0)
        if (
            (<TracedRule>traced).program is None
            or step_at(slot).flags & (SAVING | HAS_EXTRAS) != SAVING
        ):
            return False
        cdef int* parents = self.skeleton.parents.items + self.skeleton.first_parent(position)
        cdef uint64_t wanted = self.wanted_parents(position)
        if not self.suits(<TracedRule>traced, position, parents, wanted):
            return False
        return self.compute(<TracedRule>traced, <PlanFields>plan, position, parents)

    cdef inline uint64_t wanted_parents(self, Py_ssize_t position) noexcept:
        """As bits, the last of which stands for all further ones."""
        cdef int at, parent, first = self.skeleton.first_parent(position)
        cdef uint64_t wanted = 0
        for at in range(self.skeleton.ends.items[position] - first):
            parent = self.skeleton.parents.items[first + at]
            if parent >= 0 and self.marks[parent]:
                wanted |= (<uint64_t>1) << min(at, MAX_TEMPLATE_INPUTS - 1)
        return wanted

    cdef inline bint suits(
        self, TracedRule traced, Py_ssize_t position, int* parents, uint64_t wanted
    ) noexcept:
        if traced.wanted != wanted or traced.context is not self.context:
            return False
        if traced.reach_spec != self.reach_spec():
            return False
        if traced.adds_in_place and traced.total_spec != self.total_spec(parents[0]):
            return False
        return traced.gradient_spec == self.total_spec(position)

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
        if self.totals[position] > 0:
            let_go(self.totals[position])
        self.totals[position] = slot

    cdef void drop_totals(self) noexcept:
        cdef Py_ssize_t position
        for position in range(self.skeleton.slots.size):
            self.take_total(position, 0)
        settle()

    cdef inline int total(self, Py_ssize_t position) except -1:
        """Its slot, or 0."""
        if self.totals[position] == IN_SUMS:
            self.totals[position] = step_of_double(self.double_spec, self.sums[position], NULL, 0)
        return self.totals[position]

    cdef inline PyObject* total_spec(self, Py_ssize_t position) noexcept:
        if self.totals[position] == IN_SUMS:
            return <PyObject*>self.double_spec
        return spec_in(step_at(self.totals[position])) if self.totals[position] else <PyObject*>None

    cdef inline PyObject* reach_spec(self) noexcept:
        return <PyObject*>None if self.reach is None else <PyObject*>self.reach._spec

    cdef inline int add_double(self, Py_ssize_t position, double term) except -1:
        cdef Word8 word
        cdef int slot = self.totals[position]
        if slot == IN_SUMS:
            self.sums[position] += term
        elif slot == 0:
            self.totals[position], self.sums[position] = IN_SUMS, term
        elif is_double(spec_in(step_at(slot))) and read_word(self.state, slot, &word):
            self.take_total(position, IN_SUMS)
            self.sums[position] = word.real + term
        else:
            slot = step_of_double(self.double_spec, term, NULL, 0)
            try:
                self.add_term(position, slot)
            finally:
                let_go(slot)
        return 0

    cdef inline int add_term(self, Py_ssize_t position, int term) except -1:
        cdef int pair[2]
        cdef int total = 0
        cdef PyObject* spec = spec_in(step_at(term))
        pair[0], pair[1] = self.total(position), term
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
        total = handle_of(self.total(position)) if self.totals[position] else None
        return self.set_total(position, self.python_rules().add(total, term))

    cdef int pass_on(self, Py_ssize_t position, PlanFields plan, dict given) except -1:
        """Adds an op's terms to the totals of the inputs that are needed."""
        cdef int* parents = self.skeleton.parents.items + self.skeleton.first_parent(position)
        cdef int arity = self.skeleton.ends.items[position] - self.skeleton.first_parent(position)
        cdef int at, slot = self.skeleton.slots.items[position]
        cdef uint64_t wanted = self.wanted_parents(position)
        cdef TracedRule traced
        if wanted == 0 and given is None:
            return 0
        if given is None and plan.role == BUILT_IN and self.context is not None:
            if arity < MAX_TEMPLATE_INPUTS:
                traced = self.traced_rule(plan, position, parents, arity, wanted)
                if not self.tape.has_node(slot, self.skeleton.indices.items[position]):
                    return 0
                if traced is not None and step_at(slot).flags & SAVING:
                    if (
                        self.computes
                        and traced.program is not None
                        and self.compute(traced, plan, position, parents)
                    ):
                        return 0
                    if self.tape.has_node(slot, self.skeleton.indices.items[position]):
                        return self.replay(traced, plan, slot, self.total(position), parents)
                    return 0
        node = self.tape.node_at(slot)
        saved = self.tape.saved_by(slot, node.index)
        if not node.is_live():  # A finalizer has changed the tape.
            return 0
        mask = [parents[at] >= 0 and self.marks[parents[at]] != 0 for at in range(arity)]
        if given is None and self.is_plain and self.reach is None and plan.formulas is not None:
            terms = self.run_formulas(plan, saved, handle_of(self.total(position)), mask)
        else:
            if given is None:
                given = {0: handle_of(self.total(position))}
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
        self, PlanFields plan, Py_ssize_t position, int* parents, int arity, uint64_t wanted
    ):
        cdef TracedRule traced
        cdef Py_ssize_t at
        for at in range(0 if plan.templates is None else len(plan.templates)):
            traced = <TracedRule>plan.templates[at]
            if self.suits(traced, position, parents, wanted):
                plan.templates[0], plan.templates[at] = traced, plan.templates[0]
                return None if traced.template is None else traced
        cdef PyObject* gradient_spec = self.total_spec(position)
        cdef PyObject* total_spec = self.total_spec(parents[0]) if wanted & 1 else <PyObject*>None
        specs = <object>gradient_spec, <object>total_spec, <object>self.reach_spec()
        if (traced := self.new_rule(plan, specs, arity, wanted)) is None:
            return None
        traced.context, traced.wanted, traced.specs = self.context, wanted, specs
        traced.gradient_spec, traced.total_spec = gradient_spec, total_spec
        traced.reach_spec = self.reach_spec()
        plan.templates = [traced, *(plan.templates or [])[: MAX_TEMPLATES - 1]]
        if plan.call.kernel is not None:
            hide_from_gc(plan.templates)
        hide_from_gc(specs)
        if traced.template is None:
            return None
        if (<SpecFields>gradient_spec).element.type_number == cnp.NPY_DOUBLE and self.reach is None:
            if traced.template.specs[len(plan.saves)] is None:  # It only passes the gradient on.
                traced.template.specs[len(plan.saves)] = specs[0]
            traced.program = scalar_program(traced.template, plan.save_count, traced.numbers)
        return traced

    cdef TracedRule new_rule(self, PlanFields plan, tuple specs, int arity, uint64_t wanted):
        """None if the rule is to run in Python this time.

        A kernel remembers, for each pattern of sizes, a rule that can be resized, or else how often
        one was wanted. So shapes that never repeat come to have templates too.
        """
        cdef Kernel kernel = plan.call.kernel
        cdef TracedRule traced
        cdef SizeList sizes
        cdef tuple all_specs = plan.call.inputs + plan.call.outputs
        cdef int at, runs = plan.direct_runs
        key = None
        if (
            kernel is not None
            and specs[0] is plan.call.outputs[0]
            and self.reach is None
            and list_sizes(&sizes, all_specs)
        ):
            key = plan.stamp, plan.holds, wanted, self.context, specs[1] is None, pattern_of(&sizes)
            known = kernel.resizable_rules.get(key, 0)
            if type(known) is TracedRule:
                if (traced := (<TracedRule>known).resized(plan, &sizes, specs[1])) is not None:
                    return traced
            elif known is not None:
                if len(kernel.resizable_rules) >= MAX_PATTERNS:
                    kernel.resizable_rules.clear()
                runs, kernel.resizable_rules[key] = known, known + 1
        # Where every log compiles, a rule is traced at once, so the first log is like later ones.
        if self.state.log.interprets and runs < lent.runs_before_tracing:
            plan.direct_runs += 1
            return None
        traced = TracedRule.__new__(TracedRule)
        mask = [wanted >> at & 1 != 0 for at in range(arity)]
        found = self.python_rules().template(plan, *specs, mask)
        if found is not None:
            traced.template, traced.positions, traced.numbers, traced.adds_in_place = found
            traced.packed_positions = packed(traced.positions)
        if key is not None and type(known) is int:
            if found is not None and has_ambiguous_size(&sizes, all_specs):
                kernel.resizable_rules[key] = 0
                return traced
            if found is not None:
                is_elementwise = plan.call.op.traits.elementwise
                traced.resizable = resizable(
                    traced.template, traced.numbers, &sizes, plan.call, is_elementwise
                )
            kernel.resizable_rules[key] = None if traced.resizable is None else traced
        return traced

    cdef inline bint compute(
        self, TracedRule traced, PlanFields plan, Py_ssize_t position, int* parents
    ) except -1:
        """`replay`, by the rule's scalar program. False if a value is not at hand."""
        cdef PyObject* program = <PyObject*>traced.program
        cdef int slot = self.skeleton.slots.items[position], gradient = plan.save_count, array = 0
        cdef int at, saved, array_input = (<ScalarProgram>program).array_input
        cdef Step* node = step_at(slot)
        cdef Vector* inputs = &(<ScalarProgram>program).saved_inputs
        cdef Vector* results = &(<ScalarProgram>program).results
        cdef char* elements = NULL
        cdef Word8 words[MAX_WORDS]
        for at in range(inputs.size):
            saved = saved_slot(slot, node, plan.saved_at[inputs.items[at]])
            if not peek_word(step_at(saved), words + inputs.items[at]):
                if not read_word_slowly(self.state, saved, words + inputs.items[at]):
                    return False
                if not self.tape.has_node(slot, self.skeleton.indices.items[position]):
                    return False  # Running the log has run a finalizer.
                if not node.flags & SAVING:
                    return False
        if self.totals[position] == IN_SUMS:
            words[gradient].real = self.sums[position]
        elif (
            array_input != gradient
            and not read_word(self.state, self.totals[position], words + gradient)
        ):
            return False
        if array_input >= 0:
            array = self.totals[position if array_input == gradient else parents[0]]
            elements = elements_of(self.state, array, (<ScalarProgram>program).writes)
            if elements == NULL:
                return False
        (<ScalarProgram>program).run(words, elements)
        cdef int* positions = unpacked(traced.packed_positions)
        for at in range(results.size):
            if results.items[at] >= 0:
                self.add_double(parents[positions[at]], words[results.items[at]].real)
            elif array_input == gradient:
                self.add_term(parents[positions[at]], array)
        return True

    cdef inline int replay(
        self, TracedRule traced, PlanFields plan, int slot, int gradient, int* parents
    ) except -1:
        """`reference.reverse.Rules` lists a template's inputs."""
        cdef Template template = traced.template
        cdef int at, count = 0, result, position
        reserve(&self.registers, template.register_count + template.widest + plan.save_count + 3)
        cdef int* registers = self.registers.items
        memset(registers, 0, template.register_count * sizeof(int))
        for at in range(plan.save_count):
            registers[count] = saved_slot(slot, step_at(slot), plan.saved_at[at])
            count += 1
        registers[count] = gradient
        count += 1
        if traced.adds_in_place and self.totals[parents[0]]:
            registers[count] = self.total(parents[0])
            count += 1
        if self.reach is not None:
            registers[count] = self.reach.slot
            count += 1
        for at in range(count):
            hold(registers[at])
        try:
            for number in traced.numbers:
                registers[count] = step_with(self.flags.int_spec, number)
                count += 1
            template.splice(self.state, None, registers)
            for at in range(template.outputs.size):
                result = registers[template.outputs.items[at]]
                position = unpacked(traced.packed_positions)[at]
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
    work.sums = <double*>allocate(skeleton.slots.size * sizeof(double))
    work.double_spec = spec_on_host((), element_info(FLOAT64, False))
    work.marks = <char*>allocate_zeros(skeleton.slots.size)
    return work


def sweep(Nodes tape not None, Skeleton skeleton not None, seeds, sources, rules, bint consume):
    cdef Sweep work = new_sweep(tape, skeleton, exact_flags(thread_state()))
    cdef dict found = {}
    work.rules, work.context, work.is_plain = rules, rules.context, rules.is_plain
    work.reaches = dict(rules.reaches) or None
    try:
        work.mark_sources(sources)
        work.mark_needed()
        for index, seed in seeds:
            work.seed(index, seed)
        work.run(found, consume)
    finally:
        work.drop_totals()
    return found
