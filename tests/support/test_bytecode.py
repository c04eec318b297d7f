from autotape.support.bytecode import names_in


def test_reads_assignments_and_updates():
    log, count, table, layer = [], 0, {}, None

    def f(x):
        nonlocal count
        count += 1
        log.append(x)
        layer.counts["calls"] += 1
        table[x] = layer.last = [layer.scale * y for y in x]

    names = names_in(f.__code__)
    assert names.read == {"count", "layer", ".scale", ".append"}
    assert names.assigned == {"count", ".last"}
    assert names.updated == {"log", "table", ".counts"}


def test_an_inner_function_is_left_out_with_its_helper_unless_it_is_called():
    early = late = None

    def returns(x):
        def helper():
            return late

        def inner():
            return helper() * x

        return early, inner

    def calls(x):
        def inner():
            return late

        return inner(), inner

    for f, expected in [(returns, {"early"}), (calls, {"late"})]:
        assert names_in(f.__code__, f(1)[1].__code__).read == expected
