import numpy as np
import pytest

import autotape as at


def logging_op(log):
    def kernel(x, *, tag):
        log.append((tag, int(x)))
        return x

    return at.define_host_op("Log", kernel, lambda x: x)


def test_traced_host_ops_run_once_and_in_order_though_unused(pair):
    log = []
    note = logging_op(log)

    @at.function
    def f(x):
        note(x, tag="a"), note(x, tag="a"), note(pair.all_sum(x), tag="plain")
        at.scan(lambda y, _: ((note(x, tag="b"), note(x, tag="c"), y)[2], None), x, length=2)
        return 2 * x

    assert pair.all_gather(f(pair.pack([1.0, 2.0]))).tolist() == [2, 4]
    for value in (1, 2):
        assert "".join(tag for tag, x in log if x == value) == "aabcbc"
    assert log[4] == ("plain", 3) and len(log) == 13


def test_a_host_op_under_vmap_in_a_parallel_loop_has_its_gradient(pair):
    log = []
    note = logging_op(log)

    def f(x):
        return at.scan(lambda y, _: (y * note(at.stop_gradient(y), tag=""), None), x, length=2)[0]

    slopes = at.function(at.vmap(at.grad(f)))(pair.shard(np.float32([1, 2, 3, 4])))
    assert pair.all_gather(slopes).tolist() == [1, 8, 27, 64] and len(log) == 8


def test_a_plain_host_op_is_not_repeated_by_each_device(pair):
    note = logging_op([])
    loop = at.function(lambda x: at.scan(lambda y, _: (y + note(1.0, tag=""), None), x, length=2))
    with pytest.raises(at.errors.UnimplementedError, match="every device would repeat"):
        loop(pair.replicate(1.0))
