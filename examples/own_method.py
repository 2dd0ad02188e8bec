"""A method of one's own: retrain several copies of the best network, and keep the best of them all."""

import lightning_ga
from lightning_ga import Candidate, Population


class HillClimb:
    width = 4

    def start(self, context):
        return self.best_of(context.evaluate([Candidate(phi=100) for _ in range(self.width)]))

    def advance(self, population, context):
        (best,) = population.members
        phis = context.rng.integers(50, 200, self.width)
        copies = [Candidate(phi, best.weights, parents=(best.id,), operators=("copy",)) for phi in phis]
        return self.best_of([best, *context.evaluate(copies)])

    def best_of(self, individuals):
        return Population((min(individuals, key=lambda each: each.rank_key),))


class Announce(lightning_ga.Callback):
    def on_generation(self, generation):
        print(f"Generation {generation.index} is led by individual {generation.members[0].id}")


lightning_ga.evolve(config="quickstart.yaml", method=HillClimb(), callbacks=[Announce()], stop={"generations": 3})
