"""Builds the site in build/site: `python -m docs.site`.

The pages are written to be read in a checkout. They are copied to build/pages in the same layout,
with the README as the home page, the API reference, and a page for each source file that they link
to. Sphinx then treats every warning as an error.
"""

import os
import pathlib
import re
import shutil
import sys

from sphinx.cmd.build import build_main

from docs.site import reference

HERE = pathlib.Path(__file__).resolve().parent
ROOT = HERE.parents[1]
# A page that is not named here is a guide.
SECTIONS = {
    "Start": ["docs/tutorial.md", "docs/coming-from.md"],
    "Guides": [],
    "Reference": ["docs/reference.md", "docs/ops.md", "docs/conventions.md", "docs/array-api.md"],
    "Project": ["docs/performance.md", "docs/architecture.md", "CONTRIBUTING.md"],
}
CODE_OR_LINK = re.compile(r"```.*?```|`[^`]*`|\]\((?!\w+:)(?P<target>[^)#]+)", re.DOTALL)
IMAGES = {".png", ".svg", ".jpg", ".gif"}


def toctree(names, *options):
    return "\n".join(["\n```{toctree}", *options, "", *names, "```\n"])


def navigation(names, readme):
    """The sidebar. The guides come in the order of the README's last links to them."""
    placed = {name for section in SECTIONS.values() for name in section}
    guides = sorted(set(names) - placed, key=lambda n: (n not in readme, readme.rfind(n), n))
    sections = SECTIONS | {"Guides": guides}
    return "".join(toctree(v, ":hidden:", f":caption: {k}") for k, v in sections.items())


def source_page(path):
    """A file with its syntax highlighted, or the names in a folder."""
    if path.is_dir():
        language, text = "text", "".join(f"{p.name}\n" for p in sorted(path.glob("[!_.]*")))
    else:
        language, text = "python" if path.suffix == ".py" else "text", path.read_text("utf-8")
    title = path.relative_to(ROOT).as_posix()
    return f"---\norphan: true\nnosearch: true\n---\n# `{title}`\n\n~~~~{language}\n{text}~~~~\n"


def gather():
    """The content of each of the site's source files, by its path."""
    files = {}

    def relink(match, folder):
        path = (folder / (match["target"] or "")).resolve()
        if not (match["target"] and path.exists() and ROOT in path.parents):
            return match[0]  # Sphinx reports it, if it is a broken link.
        name = path.relative_to(ROOT).as_posix()
        if name == "README.md":
            name = "index.md"
        elif path.suffix in IMAGES:
            files[name] = path.read_bytes()
        elif path.suffix != ".md":
            name = f"source/{name}.md"
            files[name] = source_page(path)
        return f"]({pathlib.Path(os.path.relpath(ROOT / name, folder)).as_posix()}"

    def linked(name):
        page = ROOT / name
        return CODE_OR_LINK.sub(lambda match: relink(match, page.parent), page.read_text("utf-8"))

    names = ["CONTRIBUTING.md", *(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
    for name in names:
        files[name] = linked(name)
    readme = linked("README.md")
    files["index.md"] = readme + navigation(names, readme)
    generated = {f"reference/{name}.md": text for name, text in reference.pages().items()}
    files["docs/reference.md"] += toctree(generated, ":maxdepth: 1")
    return files | {f"docs/{name}": text for name, text in generated.items()}


def main():
    pages, site = ROOT / "build" / "pages", ROOT / "build" / "site"
    for folder in (pages, site):
        shutil.rmtree(folder, ignore_errors=True)
    for name, content in gather().items():
        (pages / name).parent.mkdir(parents=True, exist_ok=True)
        (pages / name).write_bytes(content.encode() if isinstance(content, str) else content)
    options = [
        "--fail-on-warning",
        "--quiet",
        "--conf-dir",
        HERE,
        "--doctree-dir",
        pages / ".trees",
    ]
    return build_main([str(argument) for argument in [*options, pages, site]])


if __name__ == "__main__":
    sys.exit(main())
