"""Names a test's own lines, to compare with those that a report gives."""

import inspect
import sys


def line(mark):
    """`file:line` of the one line in the calling function that ends with `# mark`."""
    code = sys._getframe(1).f_code
    source, first = inspect.getsourcelines(code)
    (number,) = (n for n, text in enumerate(source, first) if text.endswith(f"# {mark}\n"))
    return f"{code.co_filename}:{number}"
