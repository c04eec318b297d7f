import numpy as np

import autotape as at
from autotape.ir import caches
from autotape.ir.caches import Cache, IdentityTable, memoized
from autotape.ir.settings import MAX_CALLS


class Thing:
    pass


def test_cache_is_bounded_and_keeps_what_is_in_use():
    cache = Cache("a test's", 8)
    cache.put("used", 1)
    for key in range(100):
        cache.put(key, key)
        assert cache.get("used") == 1 and len(cache) <= 8


def test_full_table_drops_its_oldest_entries_and_not_all():
    table = IdentityTable("a test's", 8)
    for key in range(100):
        table.put(key, Thing())
        assert min(key + 1, 6) <= len(table) <= 8
    assert table.get(0) is None and all(map(table.get, range(94, 100)))


def test_table_gives_the_same_object_while_it_is_held():
    table = IdentityTable("a test's", 8)
    held = table.put("held", Thing())
    for key in range(100):
        table.put(key, Thing())
    assert table.get(0) is None and table.get("held") is held
    table.clear()
    assert table.get("held") is None and len(table) == 0


def test_registry_knows_each_live_cache():
    first, second = Cache("twins", 8), IdentityTable("twins", 8)
    square = memoized("squares", caches.UNBOUNDED)(lambda x: x * x)
    first.put(1, 1), second.put(1, Thing()), square(3)
    assert (caches.usage()["twins"], caches.usage()["squares"]) == ((2, True), (1, False))
    del first, second
    assert "twins" not in caches.usage()


def test_many_new_shapes_do_not_make_a_compiled_step_compile_again():
    def step():
        with at.Tape() as tape:
            loss = at.sum(at.sin(w) * w)
        np.testing.assert_allclose(tape.gradient(loss, w), np.cos(1) + np.sin(1), rtol=1e-6)

    w = at.Variable(np.ones(17))
    at.testing.run_model(step, [], "deferred")
    compilations = at.stats().compilations
    with at.execution_mode("deferred"):
        for size in range(MAX_CALLS + 1):
            at.grad(lambda x: at.sum(x * x))(np.ones((size % 100 + 1, size // 100 + 1)))
        at.sync()
    runs = at.stats().program_runs
    at.testing.run_model(step, [], "deferred")
    assert at.stats().program_runs > runs and at.stats().compilations == compilations


def test_a_new_rule_replaces_the_plans_that_are_cached():
    registry = at.GradientRegistry(parent=at.default_registry)

    def slope():
        with at.Tape(registry=registry) as tape:
            y = at.sin(at.exp(x))
        return tape.gradient(y, x).item()

    x = at.Variable(0.0)
    np.testing.assert_allclose(slope(), np.cos(1), rtol=1e-6)
    registry.register("Sin", lambda op: lambda g: 5 * g)
    assert slope() == 5
