"""One round of the default method: how many lines it has at each step, and how long each generation trains."""

import math
from dataclasses import dataclass, field
from typing import Any, Self

from lightning_ga.methods.base import Context
from lightning_ga.methods.weights import budgeting

USUAL_PHI, USUAL_FOUNDERS, USUAL_LINES = 1000, 8, 2
"""Where no budget tells better."""
_GENERATIONS_IN_A_TRAINING, _STEPS_FOR_A_SCORING = 20, 8
_EPOCHS_TO_OVERFIT, _ROOM_FOR_A_SEARCH = 10, 1.3


@dataclass(frozen=True)
class Sizes:
    """What the user has fixed. None is left to the budget."""

    phi: int | None
    population: int | None
    founders: int | None
    has_genes: bool = True
    """Whether any genes are the user's own, and so worth a search at any price."""


@dataclass
class Round:
    """A race of lines, from its founders to the end of their training."""

    rungs: list[list[int]]
    """As `budgeting.rungs` gives them."""
    last: int
    """How many lines train after the rungs."""
    length: float
    """The most steps of a line."""
    phi: int | None
    """That of each generation, if the user has fixed it."""
    has_control: bool
    """Whether the user's own fit is under way, beside the lines."""
    kept_back: float = 0
    """The steps of the budget that are for later rounds."""
    position: int = 0
    control_position: int = 0
    height: float = 1.0
    """The share of the rate that is left. It falls to 0 after the rungs."""
    is_over: bool = False
    lines: dict[int, int] = field(default_factory=dict)
    """For each member, the id of the first individual of its line."""
    best: tuple[float, int] = (math.inf, 0)
    """The lowest cost so far, of earlier rounds too, and the position at which this round reached it."""

    @classmethod
    def planned(cls, sizes: Sizes, context: Context, is_first: bool) -> Self:
        """The next round that the budget allows."""
        training, limit = context.training_steps, context.budget.stop.generations
        generations = limit and limit - context.generation
        left = budgeting.means(context, training or math.inf)
        if left.steps >= (generations or math.inf) * USUAL_FOUNDERS * (sizes.phi or training or USUAL_PHI):
            return cls._unlimited(sizes, training or math.inf, generations, is_first)
        has_control = bool(is_first and training and left.steps >= 2 * training and sizes.population != 1)
        spare = left.steps - has_control * (training or 0)
        steps = spare / budgeting.rounds(left, spare, training) if training else spare
        length = training or max(1, int(min(left.depth, steps / max(left.side_by_side, sizes.population or 1))))
        first, last = budgeting.widths(steps, length, max(1, left.side_by_side - has_control))
        if sizes.population:
            first, last = max(USUAL_FOUNDERS, sizes.population), max(1, sizes.population - has_control)
        steps = min(spare, max(steps, last * length))
        rungs = budgeting.rungs(max(last, sizes.founders or first), last, steps, length, left.per_job)
        # Trials this short mislead, and their steps would be missing from the user's own settings.
        is_tight = is_first and training and not has_control and steps < _ROOM_FOR_A_SEARCH * last * length
        if is_tight and rungs and rungs[0][1] < budgeting.TELLING_STEPS and not (sizes.has_genes or sizes.founders):
            rungs = []
        return cls(rungs, last, length, sizes.phi, has_control, spare - steps)

    @classmethod
    def _unlimited(cls, sizes: Sizes, length: float, generations: int | None, is_first: bool) -> Self:
        """For a run that ends by its generations, or on a plateau. The founders share the steps of one generation."""
        last, phi = sizes.population or USUAL_LINES, sizes.phi or USUAL_PHI
        if not sizes.phi and not generations:
            phi = int(min(USUAL_PHI // 5, max(1, length / _GENERATIONS_IN_A_TRAINING)))
        elif not sizes.phi and generations and length < math.inf:
            phi = math.ceil(length / generations)
        first = max(sizes.founders or USUAL_FOUNDERS, last)
        founders_phi = math.ceil(min(phi, length) * last / first)
        reach = founders_phi + (generations - 1) * phi if generations and sizes.phi else math.inf
        has_control = is_first and last > 1 and length < math.inf and reach >= length and generations != 1
        return cls(
            [[first - has_control, founders_phi]] * (first > last), last - has_control, length, sizes.phi, has_control
        )

    @property
    def rung(self) -> list[int] | None:
        return next((each for each in self.rungs if self.position < each[1]), None)

    @property
    def width(self) -> int:
        """The lines of the next generation."""
        return self.rung[0] if self.rung else self.last

    def may_overfit(self, context: Context) -> bool:
        """Whether its lines see each example so often that they can."""
        steps = self.length if self.length < math.inf else self.position
        return steps > _EPOCHS_TO_OVERFIT * (context.epoch_steps or math.inf)

    @property
    def gained_to_the_end(self) -> bool:
        """Whether the round has found the best so far, and late enough that longer training may gain more."""
        return self.best[1] > 2 / 3 * self.position

    def declared_length(self, context: Context) -> int | None:
        """For a module that plans from the length of its training, if `trainer` gives none."""
        generations, phi = context.budget.stop.generations, self.phi or USUAL_PHI
        if self.length == math.inf and generations:
            return (self.rungs[-1][1] if self.rungs else phi) + (generations - 1) * phi
        return int(self.length) if self.length < math.inf else None

    def next_stretch(self, context: Context, falls: bool | None) -> tuple[int, tuple[float, float] | None]:
        """The next generation's φ, and its `Tuning.fall`. With `falls` None, only a round that is cut short has one."""
        end, phi = self._end(context), self._usual_phi(context)
        until = min(self.rung[1], end) if self.rung else end
        if until < math.inf:
            left = max(1, math.floor(until) - self.position)
            # Even stretches, so that none is too short to be worth its scoring.
            phi = min(phi, left) if self.phi else math.ceil(left / max(1, round(left / phi)))
        self.is_over = self.position + phi + 1 > end
        before = self.height
        if not self.rung and end < math.inf and (end < 0.97 * self.length if falls is None else falls):
            self.height *= max(0, 1 - phi / (end - self.position))
        return phi, None if self.height == 1 else (before, self.height)

    def control_phi(self, phi: int, context: Context) -> int:
        """The user's own fit keeps pace with the rest, so that it ends with them and no worker waits for it."""
        position, work, left = self.position, 0.0, self.length - self.control_position
        if self.is_over or self.phi:
            return math.ceil(left) if self.is_over else phi
        stages: list[Any] = [*self.rungs, [self.last, self._end(context)]]
        for count, end in stages:
            work, position = work + count * max(0, end - position), max(position, end)
        return max(1, math.ceil(left * min(1, self.width * phi / work)))

    def _end(self, context: Context) -> float:
        """The step that the last lines will reach."""
        left, position = budgeting.means(context, self.length), self.position
        steps = left.steps - self.kept_back - (self.length - self.control_position if self.has_control else 0)
        for count, end in self.rungs:
            if position < end:
                steps, position = steps - count * (end - position + left.per_job), end
        slowness = 1 + left.per_job / self._usual_phi(context)
        reach = min(position + max(0, steps) / self.last / slowness, self.position + left.depth / slowness)
        if self.kept_back and reach > 0.7 * self.length:  # Better a whole training now than a longer one later.
            reach = min(self.length, reach + self.kept_back / self.last)
        return min(self.length, max(reach, self.position + 1))

    def _usual_phi(self, context: Context) -> int:
        generations = context.budget.stop.generations
        if self.phi or (generations and self.length == math.inf):
            return self.phi or USUAL_PHI
        if generations:
            return math.ceil((self.length - self.position) / max(1, generations - context.generation))
        even = self.length / _GENERATIONS_IN_A_TRAINING if self.length < math.inf else USUAL_PHI
        if not context.training_steps:  # The best may come at any time, however early.
            even = min(even, self.position / 4)
        return math.ceil(max(even, _STEPS_FOR_A_SCORING * (context.budget.scoring + context.job_work)))
