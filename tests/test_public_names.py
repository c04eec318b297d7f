"""Pins the public names and signatures.

A line of public_names.txt may only gain optional parameters. After adding to the interface, run
`python -m tests.test_public_names` to rewrite the file, and check that its diff breaks nothing.
"""

import inspect
import pathlib
import re

import autotape as at
from autotape.support.habits import Absent

PINNED = pathlib.Path(__file__).with_name("public_names.txt")
MODULES = {f"autotape.{name}" for name in at.__all__}


def public_objects(owner=at, prefix="at"):
    names = getattr(owner, "__all__", None) or dir(owner)
    for name in sorted(name for name in names if not name.startswith("_")):
        value = getattr(owner, name)
        if inspect.ismodule(value) and value.__name__ not in MODULES:
            continue
        yield f"{prefix}.{name}", value
        ours = inspect.isclass(value) and value.__module__.startswith("autotape")
        if inspect.ismodule(value):
            yield from public_objects(value, f"{prefix}.{name}")
        elif ours and not issubclass(value, BaseException):
            foreign = {n for c in value.__mro__ if "autotape" not in c.__module__ for n in dir(c)}
            for member in dir(value):
                if not member.startswith("_") and member not in foreign:
                    if isinstance(getattr(value, member), Absent):
                        continue
                    yield f"{prefix}.{name}.{member}", getattr(value, member)


def signature(value):
    if inspect.isclass(value):
        value = value.__init__ if value.__module__.startswith("autotape") else None
    if not (hasattr(type(value), "__code__") and value.__module__.startswith("autotape")):
        return ""
    parameters = inspect.signature(value).parameters.values()
    bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
    return re.sub(r" at 0x[0-9a-f]+", "", str(bare))


def listing():
    return [name + signature(value) for name, value in public_objects()]


def test_names_and_signatures_are_as_pinned():
    assert listing() == PINNED.read_text("utf-8").splitlines()


def test_every_function_has_a_docstring_and_named_parameters():
    functions = [(name, f) for name, f in public_objects() if inspect.isroutine(f)]
    assert [name for name, f in functions if not inspect.getdoc(f)] == []
    assert [name for name, f in functions if "**kwargs" in signature(f)] == [
        "at.functional_call"  # It passes them on to the Module.
    ]


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in listing()), "utf-8")
