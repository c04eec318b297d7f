import jax
import pytest

from benchmarks.accelerator import SIZES, hardware, parse, table
from benchmarks.measure import warm_up
from benchmarks.workloads import sizes_of

WITHOUT_TORCH = "--engines autotape jax.jit"


def test_every_size_is_given():
    assert all(sizes.keys() == sizes_of(name).keys() for name, sizes in SIZES.items())


def test_rows_have_ratios_to_jit():
    options = f"{WITHOUT_TORCH} --workloads ode --scale 1e-5 --rounds 1 --block 2 --patience 0"
    head, _, ours, theirs = (line[2:-2].split(" | ") for line in table(parse(options.split())))
    assert len(head) == len(ours) == len(theirs)
    assert (ours[1], ours[3], theirs[1], theirs[-1]) == ("autotape", "1.00", "jax.jit", "1.00")


@pytest.mark.skipif("jax.default_backend() != 'cpu'")
def test_a_cpu_is_not_passed_off_as_an_accelerator():
    with pytest.raises(SystemExit, match="no accelerator"):
        hardware(parse(WITHOUT_TORCH.split()))
    assert jax.__version__ in hardware(parse([*WITHOUT_TORCH.split(), "--allow-cpu"]))


def test_warm_up_can_wait_for_a_program():
    calls = []
    warm_up(calls.append, batches=1, patience=1e-4, needs_program=True)
    assert len(calls) > 10
