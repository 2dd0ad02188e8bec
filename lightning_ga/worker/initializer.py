"""The weights that a founder starts from."""

import copy
import pickle
from contextlib import suppress
from functools import cached_property
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer

from lightning_ga.core.records import Weights, shapes_of
from lightning_ga.core.seeds import derive
from lightning_ga.worker.data.feeds import Feed
from lightning_ga.worker.data.loaders import Data, map_loaders
from lightning_ga.worker.data.scoring_sets import pack
from lightning_ga.worker.export import read_weights
from lightning_ga.worker.factory import ModuleFactory
from lightning_ga.worker.training.fine_tune import FineTuner, weights_of


class WeightInitializer:
    """Gives the weights of a newly built module, or those of `start_from`."""

    def __init__(self, factory: ModuleFactory, data: Data, tuner: FineTuner) -> None:
        self._factory, self._tuner, self._config = factory, tuner, factory.config
        feeds = data.training_feeds(derive(self._config.seed, "first batch"), 0, 1)
        self._latest: dict[tuple[int, str], Weights] = {}
        self._first_batch = map_loaders(_first_batch_only, feeds)

    def initial(self, seed: int) -> Weights:
        if self._config.start_from and not self._factory.has_genes:
            return self._ancestor
        key = seed, repr(self._factory.model_genes)
        if key not in self._latest:  # Founders often share their ancestor.
            self._latest = {key: self.fresh(seed)}
        fresh = self._latest[key]
        if self._config.start_from:  # A gene may have changed shapes.
            own, theirs = shapes_of(fresh), shapes_of(self._ancestor)
            return {key: self._ancestor[key] if theirs.get(key) == own[key] else each for key, each in fresh.items()}
        return fresh

    @cached_property
    def _ancestor(self) -> Weights:
        assert self._config.start_from
        return read_weights(self._config.start_from, self.fresh(0))

    def fresh(self, seed: int) -> Weights:
        return self._as_built(seed) if self._is_ready_when_built else self._as_fitted(seed)

    @cached_property
    def _is_ready_when_built(self) -> bool:
        """Most modules are, and then initialising one needs no Trainer."""
        fitted = self._as_fitted(0)
        with suppress(Exception):
            torch.testing.assert_close(self._as_built(0), fitted, rtol=0, atol=0)
            return True
        return False

    def _as_built(self, seed: int) -> Weights:
        return weights_of(self._factory.new_module(derive(seed, "fresh")))

    def _as_fitted(self, seed: int) -> Weights:
        """The weights that a new module would start training from, however late it builds or initialises them."""
        captured: dict[str, Any] = {}

        def capture(trainer: Trainer, module: LightningModule, *_: Any) -> None:
            if not captured and not any(map(torch.nn.parameter.is_lazy, module.parameters())):
                captured.update(copy.deepcopy(weights_of(module)))

        # Lazy layers have their shape only after a forward pass.
        hook = self._factory.pl.callbacks.LambdaCallback(on_train_batch_start=capture, on_before_backward=capture)
        module = self._tuner.fit(None, 1, derive(seed, "fresh"), self._first_batch, hooks=[hook]).module
        capture(module.trainer, module)
        return captured


def _first_batch_only(feed: Feed) -> Feed:
    """A feed that repeats one batch, so that initialising a network disturbs no stream."""
    batch = pack(next(iter(feed)))
    return Feed(feed, len(feed), lambda: (pickle.loads(batch) for _ in range(len(feed))))
