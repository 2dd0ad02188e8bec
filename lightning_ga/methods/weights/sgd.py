"""One network and no genetics: the baseline of Pawełczyk, Kawulok and Nalepa (2018), with or without restarts."""

from typing import Annotated, Literal

from lightning_ga.core.base_config import BaseConfig, Count
from lightning_ga.core.errors import InputError
from lightning_ga.core.records import Candidate, Population
from lightning_ga.core.settings import AnyCase
from lightning_ga.core.work import MethodRequirements
from lightning_ga.methods.base import PILOT_STEPS, Context


class SGD(BaseConfig):
    """Trains one network with the module's own optimizer."""

    name: Literal["sgd"] = "sgd"
    phi: Count | Annotated[Literal["all"], AnyCase] = 1875
    """Each generation goes on from the last with a new optimizer and schedule. `all` is a single whole run."""

    @property
    def width(self) -> int:
        return 1

    @property
    def needs(self) -> MethodRequirements:
        return MethodRequirements(schedule="continued" if self.phi == "all" else "restarted")

    def start(self, context: Context) -> Population:
        if self.phi != "all":
            return _from_scratch(self.phi, context, final=False)
        if not context.budget.limits_steps:
            raise InputError("method.phi: `all` needs stop.steps, stop.work or stop.seconds.")
        # A budget in seconds takes a pilot, to learn how many steps it holds.
        steps = context.budget.steps_left(1)
        return _from_scratch(PILOT_STEPS if steps is None else max(1, steps), context, final=steps is not None)

    def advance(self, population: Population, context: Context) -> Population:
        if self.phi == "all":
            return self.start(context)
        (last,) = population.members
        (restarted,) = context.evaluate([Candidate(self.phi, last.weights, (last.id,), ("copy",))])
        return population if restarted.diverged else Population((restarted,))


def _from_scratch(phi: int, context: Context, final: bool) -> Population:
    return Population(tuple(context.evaluate([Candidate(phi, operators=("init",))])), final=final)
