"""Imports point one way, and each room keeps to the others' interfaces."""

import ast
import functools
import graphlib
import pathlib

import pytest

PACKAGE = pathlib.Path(__file__).parents[1] / "autotape"
ROOMS = """
errors support core ir backends runtime gradients debug tape ops interface parallel transforms
models testing numpy scalars math cmath scipy libraries
""".split()
FINDERS = ("import_module", "__import__", "resolve_name", "sys.modules", "sys.modules.get")
# These files find a module that may be above them, but call nothing of autotape's in it.
MAY_LOOK_UP = {
    "autotape.core",  # It imports its own compiled module.
    "autotape.interface.array_api",  # The standard has a tensor return its public module.
    "autotape.ir.surroundings",  # It reads where a module is installed.
    "autotape.libraries.lookup",  # It imports the mirror of what SciPy defines.
    "autotape.libraries.compiled",  # It reads where a function's module is installed.
    "autotape.libraries.generated",  # It imports the mirror of a module that a formula names.
    "autotape.libraries.hook",  # It checks that a package has not been imported.
    "autotape.libraries.support",  # It gives itself to each hooked module.
    "autotape.numpy._arrays.rebinding",  # It imports what NumPy's own functions ask for.
    "autotape.numpy._arrays.submodules",  # It imports a library's modules, and their mirrors.
    "autotape.scipy._scientific.modules",  # It imports SciPy's modules, and their mirrors.
    "autotape.support.portable",  # It checks that pickle can find a user's function.
}


@functools.cache
def modules():
    """Each module's syntax tree, by its dotted name."""
    trees = {}
    for path in PACKAGE.rglob("*.py"):
        name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts)
        trees[name.removesuffix(".__init__")] = ast.parse(path.read_text("utf-8"))
    return trees


def imported_by(module):
    """Everywhere in the file: also inside functions and under `if TYPE_CHECKING`."""
    for node in ast.walk(modules()[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{module} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in modules() else node.module


def looked_up_by(module):
    """The names of the modules that it finds at run time. One that is computed is None."""
    for node in ast.walk(modules()[module]):
        if isinstance(node, ast.Call) and node.args:
            finder, name = ast.unparse(node.func), node.args[0]
        elif isinstance(node, ast.Subscript):
            finder, name = ast.unparse(node.value), node.slice
        else:
            continue
        if finder.endswith(FINDERS):
            if isinstance(name, ast.JoinedStr) and isinstance(name.values[0], ast.Constant):
                name = name.values[0]  # The start of a name tells its room.
            yield name.value.partition(":")[0] if isinstance(name, ast.Constant) else None


def room_of(module):
    return [*module.split("."), ""][1]


def attributes(keep):
    """`module:line` for each attribute expression, on anything but `self`, that `keep` accepts."""
    return [
        f"{module}:{node.lineno}"
        for module, tree in modules().items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) != "self"
        if keep(module, node)
    ]


@pytest.mark.parametrize("room", ROOMS)
def test_a_room_imports_only_from_those_below(room):
    members = [module for module in modules() if room_of(module) == room]
    allowed = ROOMS[: ROOMS.index(room) + 1]
    upward = [
        (module, name)
        for module in members
        for name in imported_by(module)
        if name in modules() and room_of(name) not in allowed
    ]
    assert members and upward == []


@pytest.mark.parametrize("room", ROOMS)
def test_a_room_finds_no_module_above_it_at_run_time(room):
    allowed = ROOMS[: ROOMS.index(room) + 1]
    upward = [
        (module, name)
        for module in modules()
        if room_of(module) == room and module not in MAY_LOOK_UP
        for name in looked_up_by(module)
        if name is None or (name.partition(".")[0] == "autotape" and room_of(name) not in allowed)
    ]
    assert upward == []


def test_no_files_import_each_other_in_a_circle():
    graph = {module: {*imported_by(module)} & modules().keys() for module in modules()}
    order = list(graphlib.TopologicalSorter(graph).static_order())  # Its error names the circle.
    assert len(order) == len(modules())


def test_every_import_from_the_package_is_of_a_file():
    """A module that old pickles name can still be imported, which would hide a stale import."""
    names = {name for module in modules() for name in imported_by(module)}
    ours = {name for name in names if name.partition(".")[0] == "autotape"}
    assert ours - modules().keys() <= {"autotape.core._native"}  # That one is compiled.


def test_every_folder_is_a_room():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} <= set(ROOMS)


def test_nothing_imports_from_inside_jax():
    names = {name for module in modules() for name in imported_by(module)}
    assert [name for name in names if name.startswith(("jax._src", "jaxlib"))] == []


def test_only_the_core_and_the_runtime_touch_the_fields_of_tensors_and_threads():
    def is_field(module, node):
        of_thread = node.attr == "state" and getattr(node.value, "id", None) == "local"
        of_tensor = node.attr in ("_spec", "_value", "_failure", "_log", "_slot")
        return room_of(module) not in ("core", "runtime") and (of_thread or of_tensor)

    assert attributes(is_field) == []


def test_only_the_core_sees_steps_and_identities():
    """Only the reference has these fields, so code that used them would break when compiled."""

    def is_field(module, node):
        return room_of(module) != "core" and node.attr in ("_step", "_identities")

    assert attributes(is_field) == []


def test_only_the_core_writes_to_logs_and_nodes():
    fields = "index inputs is_running limit operands parents plan saved steps stream".split()

    def is_write(module, node):
        is_other = room_of(module) != "core"
        return is_other and node.attr in fields and isinstance(node.ctx, ast.Store)

    assert attributes(is_write) == []


def test_every_lasting_cache_is_in_the_registry():
    unregistered = [
        module
        for module, tree in modules().items()
        for statement in tree.body
        for part in getattr(statement, "decorator_list", None) or [getattr(statement, "value", 0)]
        if part and any(name in ast.unparse(part) for name in ("functools.cache", "lru_cache("))
        if not isinstance(part, ast.Constant)
    ]
    assert unregistered == []


def test_only_locations_and_percent_formatting_come_from_the_call_stack():
    def is_frame(module, node):
        return module != "autotape.support.location" and node.attr in ("_getframe", "currentframe")

    assert attributes(is_frame) == []
