"""How the default method spends a budget: in rounds, each of which starts with many lines and halves them.

Each rung of a round costs the same, so half as many lines train twice as long. The last lines get all the rest.
"""

import math
from dataclasses import dataclass

from lightning_ga.methods.base import Context

# A rung costs at least the first share of a training, and the rungs together reach at most the second of its length.
_LEAST_RUNG, _MOST_NARROWING = 0.05, 0.5
TELLING_STEPS = 16
_SHARE_OF_TIME = 0.92
# The budget of a round, in trainings, from which on it has so many founders.
_FOUNDERS = {0: 8, 2.5: 16, 6: 32}


@dataclass(frozen=True)
class Means:
    """What is left of the budget, in steps."""

    steps: float = math.inf
    """Those of all lines together."""
    depth: float = math.inf
    """Those that one line has the time for."""
    per_job: float = 0
    """What each fine-tune takes from the budget besides its steps."""
    side_by_side: int = 1
    """How many lines take no more of the budget than one."""


def means(context: Context, length: float) -> Means:
    """`length` is that of a training, which the time should allow for one line at least."""
    budget, stop = context.budget, context.budget.stop
    limits = [Means()]
    if stop.steps:
        limits.append(Means(stop.steps - budget.steps))
    if stop.work:
        limits.append(Means(stop.work - budget.work, per_job=budget.scoring))
    if stop.seconds and budget.timing:
        (step, job), workers = budget.timing, budget.workers
        depth = max(0, (_SHARE_OF_TIME * stop.seconds - budget.seconds) / step)
        if context.gains_from_threads and depth < length < math.inf:
            fewer = max(1, int(workers * depth / length))
            depth, workers = depth * math.sqrt(workers / fewer), fewer
        limits.append(Means(depth * workers, depth, job / step, workers))
    tightest = min(limits, key=lambda each: each.steps)
    return Means(max(0, tightest.steps), min(each.depth for each in limits), tightest.per_job, tightest.side_by_side)


def rounds(left: Means, steps: float, length: float) -> int:
    """Into how many rounds so many steps are cut. A larger budget buys both more rounds and wider ones."""
    return max(1, round(min(math.sqrt(steps / length), left.depth / length - 0.25)))


def widths(steps: float, length: float, at_least: int) -> tuple[int, int]:
    """How many lines a round of so many steps starts with, and how many it ends with."""
    first = max(count for least, count in _FOUNDERS.items() if steps / length >= least)
    last = max(at_least, first // 8)
    while first > 4 and first * TELLING_STEPS > 0.15 * steps:
        first //= 2
    return max(first, 2 * last), last


def rungs(first: int, last: int, steps: float, length: float, per_job: float) -> list[list[int]]:
    """Before the last lines: each rung's number of lines, and the step at which they stop."""
    counts = [count for halvings in range(first.bit_length()) if (count := first >> halvings) > last]
    if not counts:
        return []
    reach = sum(1 / each for each in counts)
    spare = (steps - last * length - per_job * sum(counts)) / (len(counts) - last * reach)
    least = max(_LEAST_RUNG * min(steps, length), min(first * TELLING_STEPS, 0.1 * steps))
    cost, end, found = min(max(spare, least), _MOST_NARROWING * length / reach), 0, []
    for count in counts:
        found.append([count, end := end + max(1, round(cost / count))])
    return found
