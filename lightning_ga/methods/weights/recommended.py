"""The default method: lines race and are halved, and the worst take crossed, perturbed genes from the best.

docs/recommended.md describes it, and `plan` has its arithmetic.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, Literal

from pydantic import Field

from lightning_ga.core.base_config import Count, Rate, Whole
from lightning_ga.core.records import Candidate, Genes, Individual, Population, Tuning, ranked, without_line
from lightning_ga.core.settings import AnyCase, Auto
from lightning_ga.core.summary import counted
from lightning_ga.core.work import MethodRequirements
from lightning_ga.methods.base import Context
from lightning_ga.methods.genes import GenePool, cross_genes, draw_genes, perturb_genes, with_shapes_of
from lightning_ga.methods.naming import NameOrCode
from lightning_ga.methods.weights import plan
from lightning_ga.methods.weights.phi import PhiGene
from lightning_ga.methods.weights.soup import greedy_soup
from lightning_ga.methods.weights.weight_ga import Inherits, WeightGA, last_weights

_PHI, _FOUNDERS, _LINES = 1000, 8, 2
"""Where no budget tells better."""
_GENERATIONS_IN_A_TRAINING, _STEPS_FOR_A_SCORING = 20, 8
_EPOCHS_TO_OVERFIT = 10
# What only serves the record, and what comes after the last generation, may each take this share of the work.
_SPARE, _NEGLIGIBLE_STEPS = 0.05, 100


@dataclass
class Round:
    """One race of lines, from its founders to the end of their training."""

    rungs: list[list[int]]
    last: int
    """How many lines train after the rungs."""
    length: float
    """The most steps of a line."""
    stops_at: float = 0
    """The steps that the budget is to have left after this round."""
    position: int = 0
    height: float = 1.0
    """The share of the rate that is left. It falls to 0 after the rungs."""
    control: int | None = None
    """The id of the latest individual of the user's own fit, while that is under way."""
    control_steps: int = 0
    is_over: bool = False
    lines: dict[int, int] = field(default_factory=dict)
    """For each member, the id of the first individual of its line."""

    @property
    def rung(self) -> list[int] | None:
        return next((each for each in self.rungs if self.position < each[1]), None)

    @property
    def width(self) -> int:
        return self.rung[0] if self.rung else self.last


class Recommended(WeightGA):
    """The weight GA's parts, arranged to fit the budget. With an elite or without lines, it is that GA itself."""

    name: Literal["recommended"] = "recommended"  # type: ignore[assignment]
    population: Count | Auto = "auto"  # type: ignore[assignment]
    elite: Whole = 0
    founders: Count | Auto | None = "auto"  # type: ignore[assignment]
    shared_ancestor: bool | Auto = "auto"  # type: ignore[assignment]
    selection: NameOrCode = "truncation"
    crossover: NameOrCode = "average"
    crossover_rate: Rate = 0.0
    mutation_rate: Rate = 0.0
    phi: Auto | PhiGene = "auto"  # type: ignore[assignment]
    genes: GenePool = Field({"optimizer.lr_factor": {"log": [0.03, 10]}}, validate_default=True)
    inherit: Inherits = "line"
    schedule: Annotated[Literal["auto", "module", "constant", "falling"], AnyCase] = "auto"  # type: ignore[assignment]
    average: Rate = 1.0
    soup: Whole = 5
    replaced: Rate = 0.25
    copy_weights: bool | Auto = "auto"
    momentum: Annotated[Rate, Field(lt=1)] = 0.9
    ensemble: Whole = 8

    @classmethod
    def expand(cls, value: Any) -> Any:
        """Whoever names an operator wants it to happen."""
        if not isinstance(value, dict):
            return value
        rates = {"mutation": WeightGA().mutation_rate, "crossover": 1.0}
        return {f"{name}_rate": rate for name, rate in rates.items() if value.get(name) is not None} | value

    @property
    def width(self) -> int:
        return _given(self.population, 4 * _FOUNDERS)

    @property
    def needs(self) -> MethodRequirements:
        needs = self._ga.needs
        return replace(needs, replaces_schedule=self.schedule in ("constant", "falling"), plans=self._plans)

    def start(self, context: Context) -> Population:
        return self._begin(context, {"best": {}, "rounds": 0}) if self._plans else self._ga.start(context)

    def advance(self, population: Population, context: Context) -> Population:
        if not self._plans:
            return self._ga.advance(population, context)
        race = Round(**population.memory["round"])
        if race.is_over:
            return self._begin(context, population.memory)
        control = [each for each in population.members if each.id == race.control]
        alive = [each for each in ranked(population.members) if not (each.diverged or each.ended)]
        phi, fall = self._stretch(race, context)
        tuning = self._tuning(context, fall)
        children = self._children(alive, race, population, context)
        candidates = [replace(each, phi=phi, tuning=replace(tuning, refresh=each.tuning.refresh)) for each in children]
        own = [_going_on(each, self._control_steps(race, phi, context), self._own_tuning) for each in control]
        return self._train(own, candidates, race, population.memory, context)

    def is_done(self, population: Population, context: Context) -> bool:
        """Whether what is left of the budget is too little for another round."""
        if not (self._plans and population.memory["round"]["is_over"]):
            return False
        length = context.training_steps or population.memory["round"]["length"]
        left = plan.means(context, length).steps
        return not (1 if self._is_apart(context, length) else 0.4) * length <= left < math.inf

    def conclude(self, population: Population, context: Context) -> None:
        if not self._plans:
            self._ga.conclude(population, context)
        elif not self._is_apart(context, population.memory["round"]["position"]):
            best = self._affordable(population, context, self.soup)
            greedy_soup(best, context.layers, context.evaluate, fitness_only=not _is_spare(context.record_work, 0))

    def snapshots(self, population: Population, context: Context) -> list[Individual]:
        """The best of each line, for the ensemble."""
        return self._affordable(population, context, self.ensemble) if self._plans else []

    def outline(self, context: Context) -> str:
        """What it plans, for the user."""
        if not self._plans:
            return ""
        race = self._round(context, is_first=True)
        counts = " → ".join(str(each) for each in (*(count for count, _ in race.rungs), race.last))
        text = f"{counts} lines" + (f" of up to {counted(race.length, 'steps')}" if race.length < math.inf else "")
        return text + ", beside your own fit" * (race.control is not None) + ", in several rounds" * bool(race.stops_at)

    @property
    def _plans(self) -> bool:
        has_fixed_phi = self.phi == "auto" or (self.phi.max and not self.phi.evolves)
        return bool(has_fixed_phi and self.inherit == "line" and not self.elite and self.cull_above == "auto")

    @property
    def _ga(self) -> WeightGA:
        given = {name: getattr(self, name) for name in WeightGA.model_fields.keys() - {"name"}}
        given["schedule"] = "constant" if self.schedule in ("constant", "falling") else "module"
        usual = {"population": _LINES, "founders": _FOUNDERS, "shared_ancestor": True}
        usual["phi"] = PhiGene(min=_PHI, max=_PHI)  # type: ignore[assignment]
        return WeightGA.model_construct(**given | {name: _given(given[name], each) for name, each in usual.items()})

    def _is_apart(self, context: Context, steps: float) -> bool:
        """Where a network can overfit, copying weights costs the variety that selection and the ensemble live on."""
        length = context.training_steps or steps
        return not _given(self.copy_weights, length <= _EPOCHS_TO_OVERFIT * (context.epoch_steps or math.inf))

    def _round(self, context: Context, is_first: bool) -> Round:
        training, generations = context.training_steps, context.budget.stop.generations
        left, phi = plan.means(context, training or math.inf), self._ga.phi.max
        if left.steps == math.inf or (generations and left.steps > generations * self._ga.population * phi * 4):
            last, length = self._ga.population, training or math.inf
            if self.phi == "auto" and not generations:
                phi = _PHI // 5
            elif self.phi == "auto" and training:
                phi = math.ceil(training / max(1, generations - 0.75))  # type: ignore[operator]
            has_control = bool(is_first and training and last > 1 and (generations or math.inf) * phi >= training)
            first = max(self._ga.founders or 0, last)
            rungs = [[first - has_control, math.ceil(min(phi, length) * last / first)]] * (first > last)
            return Round(rungs, last - has_control, length, control=0 if has_control else None)
        has_control = bool(is_first and training and left.steps >= 2 * training and self.population != 1)
        spare = left.steps - has_control * (training or 0)
        steps = plan.share_of_round(spare, training) if training else spare
        length = training or max(1, int(min(left.depth, steps / max(left.side_by_side, _given(self.population, 1)))))
        first, last = plan.widths(steps, length, max(1, left.side_by_side - has_control))
        if self.population != "auto":
            first, last = max(_FOUNDERS, self.population), max(1, self.population - has_control)
        first = max(last, _given(self.founders, first if self.genes else last) or 0)
        rungs = plan.rungs(first, last, steps, length, left.per_job)
        return Round(rungs, last, length, spare - steps, control=0 if has_control else None)

    def _begin(self, context: Context, memory: Any) -> Population:
        """A round's founders. The first has the user's own settings, and later ones descend from the best so far."""
        is_first, rng, best = not memory["rounds"], context.rng, ranked(memory["best"].values())
        race = self._round(context, is_first)
        is_apart = self._is_apart(context, 0 if race.length == math.inf else race.length)
        phi, fall = self._stretch(race, context)
        tuning, count = replace(self._tuning(context, fall), length=self._planned_length(race, context)), race.width
        founder = Candidate(phi, None, (), ("init",), tuning=tuning)
        founder = replace(founder, shares_ancestor=is_first and _given(self.shared_ancestor, not is_apart or phi < _NEGLIGIBLE_STEPS))
        own = replace(founder, operators=("own",), shares_ancestor=True)
        fixed, given = [], []
        if is_first:
            if race.control is None:
                given.append(own)
            else:
                fixed.append(replace(own, phi=self._control_steps(race, phi, context), tuning=self._own_tuning))
            genes = draw_genes(self.genes, max(count - len(given), len(self.enqueue)), rng, self.enqueue)
        else:
            pairs = self._parents(best, count, context)
            genes = [best[0].genes, *(self._bred(self._bred(pair, context), context) for pair in pairs[1:])]
            if not (is_apart or context.shape_genes):
                founder = replace(founder, weights=best[0].weights, parents=(best[0].id,), operators=("restart",))
        founders = [*given, *(replace(founder, genes=each) for each in genes)]
        start = [Candidate(0, operators=("start",), shares_ancestor=True)] * is_first
        return self._train(fixed, founders, race, {**memory, "rounds": memory["rounds"] + 1}, context, start)

    def _planned_length(self, race: Round, context: Context) -> int | None:
        """For a module that plans from the length of its training, if `trainer` gives none."""
        generations = context.budget.stop.generations
        if race.length == math.inf and generations:
            return (race.rungs[-1][1] if race.rungs else self._ga.phi.max) + (generations - 1) * self._ga.phi.max
        return int(race.length) if race.length < math.inf else None

    def _end(self, race: Round, context: Context) -> float:
        """The step that the last lines will reach."""
        left = plan.means(context, race.length)
        steps, position = left.steps - race.stops_at, race.position
        if race.control is not None:
            steps -= race.length - race.control_steps
        for count, end in race.rungs:
            if position < end:
                steps, position = steps - count * (end - position + left.per_job), end
        share = 1 + left.per_job / self._usual_phi(race, context)
        reach = min(position + max(0, steps) / race.last / share, race.position + left.depth / share)
        return min(race.length, max(reach, race.position + 1))

    def _usual_phi(self, race: Round, context: Context) -> int:
        generations = context.budget.stop.generations
        if self.phi != "auto" or (generations and race.length == math.inf):
            return self._ga.phi.max
        if generations:
            return math.ceil((race.length - race.position) / max(1, generations - context.generation))
        even = race.length / _GENERATIONS_IN_A_TRAINING if race.length < math.inf else min(race.position / 4, _PHI)
        return math.ceil(max(even, _STEPS_FOR_A_SCORING * (context.budget.scoring + context.job_work)))

    def _stretch(self, race: Round, context: Context) -> tuple[int, tuple[float, float] | None]:
        """The next generation's φ, and how the rate falls in it. `race` is told whether that ends it."""
        end, phi = self._end(race, context), self._usual_phi(race, context)
        until = min(race.rung[1], end) if race.rung else end
        left = math.floor(until) - race.position if until < math.inf else math.inf
        # Even stretches, so that none is too short to be worth its scoring.
        is_even = self.phi == "auto" and left < math.inf
        phi = max(1, math.ceil(left / max(1, round(left / phi))) if is_even else int(min(phi, left)))
        race.is_over = race.position + phi + 1 > end
        is_cut_short = end < 0.97 * race.length
        falls = self.schedule == "falling" or (self.schedule == "auto" and (is_cut_short or not context.has_schedule))
        if race.rung or not falls or end == math.inf:
            return phi, None if race.height == 1 else (race.height, race.height)
        before, race.height = race.height, race.height * max(0, 1 - phi / (end - race.position))
        return phi, (before, race.height)

    def _control_steps(self, race: Round, phi: int, context: Context) -> int:
        """The user's own fit keeps pace with the rest, so that it ends with them and no worker waits for it."""
        if self.phi != "auto" and not race.is_over:
            return phi
        position, work = race.position, 0.0
        for count, end in [*race.rungs, [race.last, self._end(race, context)]]:
            work, position = work + count * max(0, end - position), max(position, end)
        share = 1 if race.is_over else min(1, race.width * phi / work)
        return max(1, math.ceil(share * (race.length - race.control_steps)))

    @property
    def _own_tuning(self) -> Tuning:
        return Tuning("line", average=self.average, branches=False)

    def _tuning(self, context: Context, fall: tuple[float, float] | None) -> Tuning:
        holds = self.schedule in ("constant", "falling")
        sets_rate = self.schedule == "falling" or (self.schedule == "auto" and not context.has_schedule)
        return Tuning("line", (0.0, 0.0) if holds else None, self.momentum * sets_rate, self.average, fall=fall)

    def _children(
        self, alive: Sequence[Individual], race: Round, population: Population, context: Context
    ) -> list[Candidate]:
        """The best lines go on as they are. The worst are replaced, and so are any that are missing."""
        count = race.width
        kept = count - math.floor(self.replaced * count + (0.5 if not race.rung else 0))
        survivors, children = alive[:count], list[Candidate]()
        for place, pair in enumerate(self._parents(survivors, count, context)):
            line = survivors[place] if place < len(survivors) else None
            if line and place < max(1, kept):
                children.append(_going_on(line))
            elif line and self._is_apart(context, race.position):
                details = {"genes_from": [each.id for each in pair]}
                children.append(replace(_going_on(line), details=details))
            else:
                line, other = ranked(pair)
                children.append(_going_on(line))
                if other is not line and context.rng.random() < self.crossover_rate:
                    children[-1] = self._ga.crossed(children[-1], line, other, context)
            if place >= max(1, kept) or place >= len(survivors):
                genes = with_shapes_of(line.genes, self._bred(pair, context), context.shape_genes)
                child = replace(children[-1], genes=genes, operators=(*children[-1].operators, "genes"))
                children[-1] = self._ga.mutated(child, pair, population, context)
        return children

    def _parents(self, best: Sequence[Individual], count: int, context: Context) -> list[tuple[Individual, Individual]]:
        """So many pairs from among the `best`, who are in order."""
        pairs: list[tuple[Individual, Individual]] = []
        while len(pairs) < count:
            pairs += self._ga.pairs(best[:1], best[1:] or best, context)
        return pairs[:count]

    def _bred(self, parents: tuple[Individual, Individual] | Genes, context: Context) -> Genes:
        if isinstance(parents, tuple):
            fitter, other = ({**context.own_genes, **each.genes} for each in ranked(parents))
            parents = cross_genes(fitter, other, context.rng)
        return perturb_genes(self.genes, parents, self.gene_mutation_rate, context.rng, keeps_choices=True)

    def _train(
        self,
        control: Sequence[Candidate],
        lines: Sequence[Candidate],
        race: Round,
        memory: Any,
        context: Context,
        start: Sequence[Candidate] = (),
    ) -> Population:
        # Siblings that are to be averaged need batches of their own.
        shares = context.shares_loading and not self.crossover_rate
        candidates = [*control, *(replace(each, shares_batches=shares) for each in lines), *start]
        steps = sum(each.phi for each in candidates)
        for place, each in enumerate(candidates):
            is_first = place == len(control) and _is_spare(context.record_work, steps)
            is_brief = not (is_first or _is_spare(context.record_work, lines[0].phi, len(candidates)))
            candidates[place] = replace(each, tuning=replace(each.tuning, fitness_only=is_brief))
        born = context.evaluate(candidates)
        members, firsts, taken = born[: len(control) + len(lines)], {}, set()
        for each, candidate in zip(members, candidates, strict=False):
            first = race.lines.get(candidate.parents[0]) if candidate.parents else None
            firsts[each.id] = each.id if first is None or first in taken else first
            taken.add(first)
        best = dict(memory["best"])
        for each in members:
            if not each.diverged and each.cost < getattr(best.get(firsts[each.id]), "cost", math.inf):
                best[firsts[each.id]] = replace(each, carry=without_line(each.carry))
        fittest = sorted(best, key=lambda each: best[each].rank_key)[: max(self.ensemble, self.soup, _FOUNDERS)]
        going_on = [each for each in members if not (each.diverged or each.ended)]
        race.position, race.lines = race.position + lines[0].phi, firsts
        race.control = members[0].id if control and members[0] in going_on else None
        race.control_steps += sum(each.phi for each in control)
        race.is_over |= not going_on
        costs = sorted(each.cost for each in members if not each.diverged) or [0.0]
        memory = {"median_founder": costs[len(costs) // 2], **memory, "best": {each: best[each] for each in fittest}}
        return Population(tuple(members), memory | {"round": asdict(race)})

    def _affordable(self, population: Population, context: Context, most: int) -> list[Individual]:
        """As many of the best as there is time to score again."""
        count = (_SPARE * context.budget.steps + _NEGLIGIBLE_STEPS) / max(1, context.budget.scoring)
        return ranked(population.memory["best"].values())[: min(most, int(count))]


def _given[T](setting: T | Literal["auto"], otherwise: T) -> T:
    return otherwise if setting == "auto" else setting  # type: ignore[return-value]


def _is_spare(work: float, steps: float, times: int = 1) -> bool:
    return work <= _SPARE * steps or work * times <= 4 * _NEGLIGIBLE_STEPS


def _going_on(line: Individual, phi: int = 0, tuning: Tuning = Tuning()) -> Candidate:  # noqa: B008 (it is frozen)
    return Candidate(phi, last_weights(line), (line.id,), ("copy",), genes=line.genes, tuning=tuning, carry=line.carry)
