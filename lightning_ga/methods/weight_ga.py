"""K. Pawełczyk, M. Kawulok and J. Nalepa, "Genetically-Trained Deep Neural Networks", GECCO 2018 Companion.

docs/algorithm.md lists the points that the paper leaves open and how they are settled here.
"""

from dataclasses import replace
from typing import Literal, Self

from pydantic import model_validator

from lightning_ga.core.components import Component
from lightning_ga.core.errors import RunError
from lightning_ga.core.records import Candidate, Individual, Population
from lightning_ga.core.section import Count, Number, Rate, Section, key_errors
from lightning_ga.core.settings import Auto
from lightning_ga.methods.base import Context
from lightning_ga.operators.crossover import Crossover, one_point
from lightning_ga.operators.mutation import Mutation, redraw_unit
from lightning_ga.operators.phi import PhiGene
from lightning_ga.operators.selection import Pair, Selection, pair_with_elite

_PAPER_OMEGA = 0.8


class WeightGA(Section):
    name: Literal["weight_ga"] = "weight_ga"
    population: Count = 10
    elite: Count = 3
    cull_above: Number | Auto | None = "auto"
    crossover_rate: Rate = 0.8
    mutation_rate: Rate = 0.2
    phi: PhiGene = PhiGene()
    selection: Component | None = None
    crossover: Component | None = None
    mutation: Component | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.elite >= self.population:
            raise key_errors(
                {"elite": f"{self.elite} leaves no room for children in a population of {self.population}."}
            )
        return self

    @property
    def width(self) -> int:
        return self.population

    def operators(self) -> tuple[Selection, Crossover, Mutation]:
        """Built anew for each generation, so that none can keep state that the checkpoint lacks."""
        return (
            self.selection.callable("method.selection") if self.selection else pair_with_elite,
            self.crossover.callable("method.crossover") if self.crossover else one_point,
            self.mutation.callable("method.mutation") if self.mutation else redraw_unit,
        )

    def start(self, context: Context) -> Population:
        candidates = [Candidate(self.phi.draw(context.rng), operators=("init",)) for _ in range(self.population)]
        return Population(tuple(context.evaluate(candidates)))

    def advance(self, population: Population, context: Context) -> Population:
        selection, crossover, mutation = self.operators()
        rng = context.rng
        ranked = sorted(population.members, key=lambda each: each.rank_key)
        elites = [each for each in ranked[: self.elite] if not each.diverged]
        others = [
            elites[rng.integers(len(elites))] if self._is_culled(each, context) else each
            for each in ranked[len(elites) :]
        ]
        pairs = list(selection(elites, others, rng))
        if len(pairs) != len(others):
            raise RunError(f"method.selection returned {len(pairs)} pairs where {len(others)} are needed.")
        # A generator, so that only the manager holds the untrained weights.
        children = (self._mutate(self._mate(pair, crossover, context), mutation, context) for pair in pairs)
        return Population((*elites, *context.evaluate(children)))

    def _is_culled(self, individual: Individual, context: Context) -> bool:
        omega = self.cull_above
        if omega == "auto":  # The paper's ω is an error rate, and means nothing for another metric.
            omega = _PAPER_OMEGA if context.fitness.is_error else None
        return individual.diverged or individual.cost > context.fitness.cost(omega)

    def _mate(self, pair: Pair, crossover: Crossover, context: Context) -> Candidate:
        rng = context.rng
        a, b = pair if rng.random() < 0.5 else pair[::-1]
        if rng.random() >= self.crossover_rate:
            return Candidate(a.phi, a.weights, (a.id,), ("copy",))
        weights, details = crossover(a.weights, b.weights, context.layers, rng)
        phi = a.phi
        if self.phi.evolves:
            phi, cut = self.phi.cross(a.phi, b.phi, rng)
            details = {**details, "phi_cut": cut}
        return Candidate(phi, weights, (a.id, b.id), ("crossover",), details)

    def _mutate(self, child: Candidate, mutation: Mutation, context: Context) -> Candidate:
        rng = context.rng
        if rng.random() >= self.mutation_rate:
            return child
        child = replace(child, operators=(*child.operators, "mutation"))
        part = int(rng.integers(len(context.layers) + self.phi.evolves))
        if part == len(context.layers):
            phi, what = self.phi.mutate(child.phi, rng)
            return replace(child, phi=phi, details={**child.details, "mutated": what})
        assert child.weights is not None
        weights, details = mutation(child.weights, context.layers[part], context.fresh, rng)
        return replace(child, weights=weights, details={**child.details, **details})
