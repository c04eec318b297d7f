"""Writes the API reference from the public names, as Markdown with Sphinx's directives."""

import enum
import inspect
import re
import textwrap

import numpy as np

from tests.test_public_names import public_objects

PUBLIC = dict(public_objects())
# The pages that share the names of `at` itself. Each of its modules has a page of its own.
TITLES = {
    "classes": "Classes",
    "transforms": "Transforms and tools",
    "functions": "Tensor functions",
    "constants": "Constants and dtypes",
}
OP_MODULES = (
    "autotape.ops.",
    "autotape.interface.",
    "autotape.gradients.core_ops",
    "autotape.gradients.declare",
)


class Text(str):
    """A default that a signature shows without quotes."""

    __repr__ = str.__str__


def owner_of(name):
    return name.rpartition(".")[0]


def is_in_a_class(name):
    return inspect.isclass(PUBLIC.get(owner_of(name)))


def page_of(name):
    value = PUBLIC[name]
    if owner_of(name) != "at":
        return owner_of(name)
    if not callable(value) or (inspect.isclass(value) and "autotape" not in value.__module__):
        return "constants"
    if inspect.isclass(value):
        return "classes"
    defined_in = inspect.unwrap(value).__globals__["__name__"]  # `__module__` is the public one.
    return "functions" if defined_in.startswith(OP_MODULES) else "transforms"


def signature(name):
    """Without annotations, which are mostly `Any`, and without a method's first parameter."""
    value = PUBLIC[name]
    function = value.__init__ if inspect.isclass(value) else value
    if not hasattr(function, "__code__"):
        return inspect.Signature()
    parameters = list(inspect.signature(function).parameters.values())
    is_method = is_in_a_class(name) and not inspect.ismethod(value)
    bare = []
    for parameter in parameters[inspect.isclass(value) or is_method :]:
        default = parameter.default
        if default is not parameter.empty and repr(default).startswith("<"):
            default = Text(getattr(default, "__name__", "..."))
        bare.append(parameter.replace(annotation=parameter.empty, default=default))
    return inspect.Signature(bare)


def link(name, label=None):
    return f"{{py:obj}}`{label or name} <{name}>`"


def prose(text, name):
    """Links the public names in backticks, and keeps `*` and `<` elsewhere from being markup."""
    scopes = [f"{name}.", f"{owner_of(name)}.", "at.", ""]
    arguments = signature(name).parameters if name in PUBLIC else ()

    def replace(match):
        word = match[1]
        if word is None:
            return f"\\{match[0]}"
        targets = [scope + word for scope in scopes if callable(PUBLIC.get(scope + word))]
        return link(targets[0], word) if targets and word not in arguments else match[0]

    return re.sub(r"`([^`]*)`|[*<]", replace, text)


def markdown(doc, name):
    """A docstring's paragraphs are prose, a section such as `Args:`, or an example."""
    blocks = []
    for block in doc.split("\n\n"):
        heading, body = re.match(r"(?:(\w+):\n(?=    ))?(.*)", block, re.DOTALL).groups()
        body = textwrap.dedent(body)
        if body.startswith(">>>"):
            blocks.append(f"```pycon\n{body}\n```")
        elif heading == "Args":
            entries = [entry.split(": ", 1) for entry in re.split(r"\n(?=\S)", body)]
            lines = [f"- **`{names}`**: {prose(text, name)}" for names, text in entries]
            blocks.append("\n".join(lines))
        else:
            blocks.append(prose(f"{heading}: {body}" if heading else body, name))
    return "\n\n".join(blocks)


def original(name):
    """The name that has the text for this function or class, which may have several."""
    value = PUBLIC[name]
    names = [other for other, x in PUBLIC.items() if x is value and callable(value)] or [name]
    names = [n for n in names if owner_of(n) == "at" or original(owner_of(n)) == owner_of(n)]
    own = getattr(inspect.unwrap(value), "__name__", None)
    return min(names, key=lambda n: (n.count("."), not n.endswith(f".{own}")))


def description(name):
    value = PUBLIC[name]
    if (other := original(name)) != name:
        return f"The same as {link(other)}."
    if isinstance(value, enum.Enum):
        return f"`{value.value!r}`"
    if isinstance(value, int | float | tuple | None):
        return f"By default `{value!r}`." if is_in_a_class(name) else f"`{value!r}`"
    if isinstance(value, np.dtype):
        return "A NumPy dtype."
    if not (callable(value) or isinstance(value, property)):
        return prose(f"A `{type(value).__name__}`.", "at")
    text = markdown(inspect.getdoc(value) or "", name)
    if inspect.isclass(value) and issubclass(value, BaseException):
        text += prose(
            f" A kind of {' and '.join(f'`{b.__name__}`' for b in value.__bases__)}.", name
        )
    return text


def entry(name):
    value, is_member = PUBLIC[name], is_in_a_class(name)
    label, body, fence = name.rpartition(".")[2], description(name), ":::"
    if inspect.isclass(value):
        kind, fence = "exception" if issubclass(value, BaseException) else "class", "::::"
        label += str(signature(name)) if signature(name).parameters else ""
        if original(name) == name:
            body += "".join(f"\n\n{entry(n)}" for n in PUBLIC if owner_of(n) == name)
    elif callable(value):
        kind, label = "method" if is_member else "function", label + str(signature(name))
    else:
        kind = "attribute" if is_member else "data"
    module = "" if is_member else f":module: {owner_of(name)}\n"
    return f"{fence}{{py:{kind}}} {label}\n{module}\n{body}\n{fence}\n"


def pages():
    """The text of each page, by its name."""
    texts = {page: f"# {title}\n" for page, title in TITLES.items()}
    for name, value in PUBLIC.items():
        if inspect.ismodule(value):
            texts[name] = f"# {name}\n\n{markdown(inspect.getdoc(value), name)}\n"
        elif not is_in_a_class(name):
            texts[page_of(name)] += f"\n{entry(name)}"
    return texts
