"""One network and no genetics: the baseline of Pawełczyk, Kawulok and Nalepa (2018).

Generation 0 is a single run of φ steps. Each later one goes on from there with a new optimizer and schedule.
"""

from typing import Literal

from lightning_ga.core.records import Candidate, Population
from lightning_ga.core.section import Count, Section
from lightning_ga.methods.base import Context


class SGD(Section):
    name: Literal["sgd"] = "sgd"
    phi: Count = 1875

    @property
    def width(self) -> int:
        return 1

    def start(self, context: Context) -> Population:
        return Population(tuple(context.evaluate([Candidate(self.phi, operators=("init",))])))

    def advance(self, population: Population, context: Context) -> Population:
        (last,) = population.members
        (restarted,) = context.evaluate([Candidate(self.phi, last.weights, (last.id,), ("copy",))])
        return population if restarted.diverged else Population((restarted,))
