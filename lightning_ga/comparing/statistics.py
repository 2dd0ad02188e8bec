"""Whether two sets of runs differ by more than chance.

The test is Wilcoxon's rank-sum test. Runs of two methods share little but the number of their seed, so they are not
paired, and his signed-rank test could never reach 5 % with five seeds anyway.
"""

import itertools
import math
from collections.abc import Sequence

LEVEL = 0.05
_MOST_SPLITS = 20_000


def rank_sum(a: Sequence[float], b: Sequence[float]) -> tuple[float, bool]:
    """The two-sided p-value, and whether `a` tends to be the lower. Exact, ties included, up to 8 runs a side."""
    from scipy import stats

    ranks = stats.rankdata([*a, *b])
    method = stats.PermutationMethod(_MOST_SPLITS) if math.comb(len(ranks), len(a)) <= _MOST_SPLITS else "asymptotic"
    if min(len(a), len(b)) < 2 or len(set(ranks)) == 1:
        method = "exact"  # The other two refuse a single run, and divide by zero if all are equal.
    result = stats.mannwhitneyu(ranks[: len(a)], ranks[len(a) :], method=method)
    return float(result.pvalue), bool(result.statistic < len(a) * len(b) / 2)


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's correction: the chance of any false winner among these comparisons stays within the level."""
    order = sorted(range(len(p_values)), key=p_values.__getitem__)
    raised = itertools.accumulate((p_values[each] * (len(order) - rank) for rank, each in enumerate(order)), max)
    return [min(1.0, value) for _, value in sorted(zip(order, raised, strict=True))]


def least_p(runs_a: int, runs_b: int, comparisons: int) -> float:
    """The corrected p-value if every run of one config beats every run of the other."""
    return min(1.0, 2 * comparisons / math.comb(runs_a + runs_b, runs_a))


def seeds_needed(comparisons: int) -> int:
    """The fewest seeds for each config with which a difference can be significant."""
    return next(seeds for seeds in itertools.count(1) if least_p(seeds, seeds, comparisons) <= LEVEL)
