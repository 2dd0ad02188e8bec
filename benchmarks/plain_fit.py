"""A task under a plain Trainer, as every rival trains it."""

import copy
import logging
import math
import time
import warnings

import lightning as L
import torch
from lightning.pytorch.callbacks import EMAWeightAveraging
from plain import QUIET

from lightning_ga.worker.scoring.classification import ErrorCount


def be_quiet():
    warnings.simplefilter("ignore")
    for name in ("lightning", "lightning.pytorch", "lightning.fabric", "lightning.pytorch.utilities"):
        logging.getLogger(name).setLevel(logging.ERROR)


class Best(L.Callback):
    """Keeps the weights of the lowest validation loss, and gives each loss to `report`."""

    def __init__(self, report=lambda trainer, loss: None):
        self.loss, self.weights, self.report = math.inf, None, report

    def on_validation_epoch_end(self, trainer, module):
        if (loss := float(trainer.callback_metrics["val_loss"])) < self.loss:
            self.loss, self.weights = loss, copy.deepcopy(module.state_dict())
        self.report(trainer, loss)


def averaging(steps):
    """A moving average over about a twentieth of a training."""
    every = max(1, steps // 1000)
    return EMAWeightAveraging(decay=1 - 20 * every / steps, update_every_n_steps=every)


def trainer(callbacks, **arguments):
    return L.Trainer(accelerator="cpu", callbacks=callbacks, num_sanity_val_steps=0, **QUIET, **arguments)


@torch.no_grad()
def tested(task, module):
    """The test loss and, for a classifier, the test error."""
    total, count, loader = 0.0, ErrorCount(), task.loaders()[2]
    for batch in loader:
        total += float(module.eval().loss(batch)) * len(batch[0])
        if not batch[1].is_floating_point():
            count.add(module(batch[0]), batch[1])
    return {"test_loss": total / len(loader.dataset), "test_error": count.error()}


def with_weights(task, weights):
    (module := task.module()).load_state_dict(weights)
    return module


def fit(task, seed, averaged=False, make=None, callbacks=(), **arguments):
    """The row of one whole training's best epoch."""
    L.seed_everything(seed, verbose=False)
    loaders, best, started = task.loaders(), Best(), time.perf_counter()
    callbacks = [*callbacks, best, *[averaging(task.steps)] * averaged]
    trainer(callbacks, max_epochs=task.epochs).fit((make or task.module)(**arguments), *loaders[:2])
    row = {"seconds": round(time.perf_counter() - started, 2), "steps": task.steps, "val_loss": best.loss}
    return row | (tested(task, with_weights(task, best.weights)) if best.weights else {})
