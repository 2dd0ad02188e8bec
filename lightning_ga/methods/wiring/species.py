"""NEAT's species: a newcomer competes among its like, and a species breeds by its members' mean merit."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

Species = dict[str, Any]
"""Its `members` as places in the population, a `representative` genome, its `best` cost, and for how long it has been
`stagnant`."""
RankKey = tuple[float, int]


@dataclass(frozen=True)
class Brood:
    """One species' share of the next generation."""

    survivors: list[int]
    parents: list[int]
    """Best first."""
    children: int


def speciate[G](genomes: Sequence[G], before: Sequence[Species], is_near: Callable[[G, G], bool]) -> list[Species]:
    """Each genome joins the first species whose representative is near, or founds one."""
    species: list[Species] = [each | {"members": []} for each in before]
    for place, genome in enumerate(genomes):
        for each in species:
            if is_near(genome, each["representative"]):
                each["members"].append(place)
                break
        else:
            species.append({"members": [place], "representative": genome, "best": math.inf, "stagnant": 0})
    return [each for each in species if each["members"]]


def assess(species: Sequence[Species], genomes: Sequence[Any], keys: Sequence[RankKey], rng: Random) -> list[Species]:
    """Once the genomes are judged: members go best first, progress is noted, and a representative is drawn."""
    assessed = []
    for each in species:
        members = sorted(each["members"], key=keys.__getitem__)
        cost = keys[members[0]][0]
        progress = {"best": min(cost, each["best"]), "stagnant": 0 if cost < each["best"] else each["stagnant"] + 1}
        assessed.append(each | progress | {"members": members, "representative": genomes[rng.choice(members)]})
    return assessed


def broods(
    species: Sequence[Species],
    keys: Sequence[RankKey],
    merits: Sequence[float],
    stagnation: int,
    breeding_share: float,
    small: int,
) -> list[Brood]:
    """Together as many as there are now. A species of more than `small` members keeps its champion."""
    best = min(keys)
    # The species of the best never dies of stagnation, or all might.
    groups = [
        each["members"]
        for each in species
        if math.isfinite((key := keys[each["members"][0]])[0]) and (each["stagnant"] < stagnation or key == best)
    ]
    shares = quotas([statistics.fmean([merits[each] for each in group]) for group in groups], len(keys))
    planned = []
    for group, quota in zip(groups, shares, strict=True):
        survivors = group[: quota > 0 and len(group) > small]
        parents = [each for each in group[: math.ceil(breeding_share * len(group))] if math.isfinite(keys[each][0])]
        planned.append(Brood(survivors, parents, quota - len(survivors)))
    return planned


def quotas(merits: Sequence[float], total: int) -> list[int]:
    """Whole numbers in proportion to `merits` that add up to `total`, by the largest remainders."""
    whole = sum(merits)
    exact = [total * (each / whole if whole else 1 / len(merits)) for each in merits]
    counts = list(map(math.floor, exact))
    for place in sorted(range(len(counts)), key=lambda each: counts[each] - exact[each])[: total - sum(counts)]:
        counts[place] += 1
    return counts
