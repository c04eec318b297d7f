"""Times the derivatives of eight GradBench problems, in float64, and prints a Markdown table."""

from benchmarks.gradbench.steps import SUITE
from benchmarks.suite import main

if __name__ == "__main__":
    main(SUITE, "python -m benchmarks.gradbench", __doc__)
