"""Times autotape beside other engines. Run `python -m benchmarks --help`."""
