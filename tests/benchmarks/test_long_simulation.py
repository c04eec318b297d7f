from benchmarks import long_simulation


def test_table_has_a_row_for_each_case_whose_gradient_matches_differences():
    options = long_simulation.parse(["--side", "16", "--steps", "60", "--limit", "0.1"])
    lines = list(long_simulation.table(options, lambda function, *args: function(*args)))
    assert [line.split("|")[2].strip() for line in lines[2:]] == ["no", "yes"]
