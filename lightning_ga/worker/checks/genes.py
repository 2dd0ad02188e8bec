"""Tries each gene's extremes for two steps, to find what it changes and to show a mistake before any real work."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch

from lightning_ga.compat import tree_leaves
from lightning_ga.core.batches import length
from lightning_ga.core.components import is_plain
from lightning_ga.core.errors import InputError, first_line
from lightning_ga.core.model_info import ModelInfo
from lightning_ga.core.nested import flatten
from lightning_ga.core.records import Genes, Tuning, Weights, genes_of, shapes_of
from lightning_ga.core.seeds import derive
from lightning_ga.core.signatures import signature
from lightning_ga.core.work import Job
from lightning_ga.worker import one_by_one
from lightning_ga.worker.data.loaders import Data, leaves
from lightning_ga.worker.data.scoring_sets import ScoringSet
from lightning_ga.worker.training.fine_tune import TRIAL_LENGTH
from lightning_ga.worker.training.overrides import fastest_rate

if TYPE_CHECKING:
    from lightning_ga.worker.worker import Worker

_STEPS = 2


def try_genes(worker: Worker, weights: Weights) -> ModelInfo:
    """The worker's `info` with what the genes do. Raises InputError for one that cannot work."""
    info, genes = worker.info, worker.config.needs.genes
    notices, shaping, scoring = list[str](), set[str](), set[str]()
    for name, values in genes.items():
        settings = [{**worker.config.needs.conditions.get(name, {}), name: each} for each in values]
        results, errors = list[Weights](), list[tuple[Any, Exception]]()
        for each in settings:
            try:
                if name.startswith("data.") and _changes_scoring(worker, each):
                    scoring.add(name)
                results.append(_trained(worker, each, weights))
            except InputError as error:
                cause = str(error).removeprefix(f"method.genes.{name}: ").removeprefix("method.genes: ")
                raise InputError(f"method.genes.{name}: {cause}") from None
            except Exception as error:
                errors.append((each[name], error))
        if not results:
            raise errors[0][1]
        notices += [f"{name} = {value!r} fails ({first_line(error)}), and so may others." for value, error in errors]
        shapes = [shapes_of(each) for each in (weights, *results) if each]
        if any(each != shapes[0] for each in shapes) and _shapes_when_built(worker, settings, weights):
            shaping |= {key for each in settings for key in each}
        elif len(set(map(repr, settings))) > 1 and not errors and all(_same(results[0], each) for each in results[1:]):
            notices.append(f"The gene {name} made no difference in two trial steps. Does training use it?")
    return replace(
        info,
        notices=(*info.notices, *notices),
        shape_genes=tuple(sorted(shaping | scoring)),
        scoring_genes=tuple(sorted(scoring)),
        own_genes=_own_values(worker, weights) if genes and worker.config.needs.plans else {},
    )


def _trained(worker: Worker, genes: Genes, weights: Weights) -> Weights:
    config = worker.config
    tuning = Tuning("line" if config.needs.lines else "weights", length=TRIAL_LENGTH)
    with worker.varied(genes) as varied:
        if genes_of("model", genes) and shapes_of(fresh := worker.initializer.fresh(0)) != shapes_of(weights):
            weights = fresh
        return one_by_one.train(varied, Job(0, derive(config.seed, "genes"), _STEPS, weights, 0, genes, tuning)).weights


def _shapes_when_built(worker: Worker, settings: Sequence[Genes], weights: Weights) -> bool:
    """Training may change shapes too, as pruning does."""
    for each in settings:
        with suppress(Exception), worker.factory.varied(each):
            if shapes_of(worker.initializer.fresh(0)) != shapes_of(weights):
                return True
    return False


def _changes_scoring(worker: Worker, genes: Genes) -> bool:
    split = worker.config.fitness.split
    data = Data(worker.factory, genes_of("data", genes), for_scoring=False)
    try:
        pairs = zip(leaves(worker.data.loaders[split]), leaves(data.loaders.get(split, ())), strict=False)
        sizes, samples = zip(*((_sizes(each), _samples(each)) for each in pairs), strict=True)
    finally:
        data.release()
    if split == "train":  # Augmentation would make fitness on the gene's own examples unfair.
        return any([each.shape for each in own] != [each.shape for each in other] for own, other in samples)
    if any(own != other for own, other in sizes):
        raise InputError(
            f"method.genes: {dict(genes)} changes the number of validation examples, so that fitness could not be "
            "compared. A gene must leave the split where it is."
        )
    return not all(len(own) == len(other) and all(map(torch.equal, own, other, strict=True)) for own, other in samples)


def _sizes(loaders: Sequence[Any]) -> list[int | None]:
    return [length(getattr(each, "dataset", None)) for each in loaders]


def _samples(loaders: Sequence[Any]) -> list[list[torch.Tensor]]:
    """The tensors of each loader's first example, whatever its batches."""
    batches = (next(iter(ScoringSet("validation", each, 0, 1, None).sample(1))) for each in loaders)
    return [
        [each[:1].cpu() for each in tree_leaves(batch) if torch.is_tensor(each) and each.dim()] for batch in batches
    ]


def _own_values(worker: Worker, weights: Weights) -> Genes:
    config, found = worker.config, dict[str, Any]()
    module = worker.tuner.fit(weights, 1, 0, worker.data.training_feeds(0, 0, 1)).module
    datamodule = worker.data.datamodule()
    for owner, component, built in (("model", config.model, module), ("data", config.data, datamodule)):
        defaults = {name: each.default for name, each in signature(type(built)).parameters.items()}
        given = defaults | dict(built.hparams) | flatten(component.init_args if component else {})
        found |= {f"{owner}.{name}": each for name, each in given.items()}
    for number, optimizer in reversed(list(enumerate(module.trainer.optimizers))):
        for group in reversed(optimizer.param_groups):
            settings = group | dict(zip(("beta1", "beta2"), group.get("betas", ()), strict=False)) | {"lr_factor": 1.0}
            settings |= {"lr": fastest_rate(optimizer.param_groups)} if group.get("lr") is not None else {}
            found |= {f"optimizer.{at}{name}": each for name, each in settings.items() for at in ("", f"{number}.")}
    return {name: found[name] for name in config.needs.genes if name in found and is_plain(found[name])}


def _same(a: Weights, b: Weights) -> bool:
    return a.keys() == b.keys() and all(torch.equal(each, b[key]) for key, each in a.items() if torch.is_tensor(each))
