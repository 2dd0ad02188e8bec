import itertools

import numpy as np
import pytest

from lightning_ga.comparing.statistics import holm, least_p, rank_sum, seeds_needed
from lightning_ga.comparing.verdicts import Measure, cell, judge

ERROR = Measure("test_error", "δtest", True)


@pytest.mark.parametrize(
    ("a", "b", "p"),
    [
        ([1, 2, 3, 4, 5], [6, 7, 8, 9, 10], 2 / 252),  # Two of the 252 ways to choose five ranks are as extreme.
        ([1, 2, 3, 4, 6], [5, 7, 8, 9, 10], 4 / 252),
        ([1, 2, 3], [4, 5, 6], 0.1),
        ([11, 17, 20, 12], [19, 22, 16, 29, 24], 14 / 126),  # U = 3
        ([1], [2], 1),
        ([1, 1, 1], [1, 1, 1], 1),
        ([0] * 12, [0] * 12, 1),
        (range(10), range(10, 20), 0.000182672),  # The normal approximation, with z = 49.5 / √175.
    ],
)
def test_the_rank_sum_test_gives_known_values(a, b, p):
    assert rank_sum(list(a), list(b))[0] == pytest.approx(p, rel=1e-5)
    assert rank_sum(list(b), list(a))[0] == pytest.approx(p, rel=1e-5)


def test_ties_and_failed_runs_are_counted_exactly():
    a, b = [1, 2, 2, 3], [2, 3, np.inf, np.inf]
    ranks = [1, 3, 3, 5.5, 3, 5.5, 7.5, 7.5]
    sums = [sum(each) for each in itertools.combinations(ranks, 4)]
    assert rank_sum(a, b) == (pytest.approx(2 * np.mean(np.array(sums) <= 12.5)), True)


def test_holms_correction_gives_known_values():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.6, 0.7]) == [1, 1]


def test_the_seeds_needed_grow_with_the_comparisons():
    assert [seeds_needed(each) for each in (1, 2, 6, 7)] == [4, 5, 5, 6]
    assert least_p(5, 5, 3) == pytest.approx(6 / 252)


def groups(**errors):
    return {name: [{"test_error": each} for each in values] for name, values in errors.items()}


def test_verdicts_name_the_winner_whichever_comes_first():
    low = np.linspace(0.01, 0.02, 5)
    won, lost, even = judge(groups(a=low + 0.02, b=low + 0.04, c=low, d=low + 0.021), ERROR)
    assert won.text == "a beats b: δtest 3.50 % against 5.50 % (p = 0.024)."
    assert (lost.winner, even.winner, even.outcome) == ("c", None, "no winner")
    (higher,) = judge(groups(a=low, b=low + 1), Measure("test_error", "accuracy", False, maximised=True))
    assert higher.winner == "b"


def test_three_seeds_cannot_tell_however_clear_it_looks():
    (verdict,) = judge(groups(a=[0.1, 0.11, 0.12], b=[0.8, 0.9, None]), ERROR)
    assert (verdict.outcome, verdict.winner) == ("too few seeds", None)
    assert "too few seeds to tell" in verdict.text


def test_equal_methods_seldom_have_a_winner():
    rng = np.random.default_rng(0)
    trials = [judge(groups(**{name: rng.random(5) for name in "abcd"}), ERROR) for _ in range(100)]
    assert sum(any(each.winner for each in verdicts) for verdicts in trials) <= 7


def test_a_cell_is_the_mean_and_the_sample_deviation():
    assert cell(groups(a=[0.01, 0.02, 0.03, None])["a"], "test_error") == "2.00 ± 1.00"
