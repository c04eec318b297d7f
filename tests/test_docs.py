"""Runs each page's `python` blocks in one namespace. A block that cannot run is fenced as `py`."""

import pathlib
import re
import subprocess
import sys

import pytest

ROOT = pathlib.Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_code_runs(page):
    text = page.read_text("utf-8")
    namespace = {"__name__": page.stem}
    for block in BLOCK.finditer(text):
        padding = "\n" * text.count("\n", 0, block.start(1))  # Tracebacks give the page's lines.
        exec(compile(padding + block[1], str(page), "exec"), namespace)


def test_code_runs_under_pytest_where_the_tutorial_says_so(tmp_path):
    text = (ROOT / "docs" / "tutorial.md").read_text("utf-8").partition("## A new op")[2]
    (tmp_path / "test_soft_clip.py").write_text("\n".join(BLOCK.findall(text)), "utf-8")
    command = [sys.executable, "-m", "pytest", "-q", "test_soft_clip.py"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "11 passed" in result.stdout, result.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
