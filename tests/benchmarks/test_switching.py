import pytest

from benchmarks.switching import PROGRAMS, worst_ratio


def test_switching_once_the_price_is_lost_nearly_doubles_the_cost():
    assert worst_ratio(1.0, 1e-9, 100.0, 100) == pytest.approx(2)


def test_never_switching_costs_the_ratio_of_the_steps():
    assert worst_ratio(3.0, 1.0, 100.0, None) == 3 and worst_ratio(1.0, 3.0, 100.0, None) == 1


def test_switching_to_a_slower_program_counts():
    assert worst_ratio(1.0, 5.0, 1.0, 1000) == 5


def test_program_gives_a_gradient():
    assert PROGRAMS["history"]()().shape == (200, 2000)
