"""Turns a checkpoint back into an ordinary module."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningModule

from lightning_ga.core.records import GENES_KEY
from lightning_ga.core.work import Problem
from lightning_ga.training.data import Data
from lightning_ga.training.isolation import isolated
from lightning_ga.training.workshop import Workshop, inherit


def restore(problem: Problem, checkpoint: Mapping[str, Any]) -> LightningModule:
    """The module in eval mode on the CPU. The data is set up only if the module's `setup` may need it."""
    with isolated(problem.threads):
        workshop = Workshop(problem, 0)
        with workshop.varied(checkpoint.get(GENES_KEY, {})):
            module = workshop.new_module()
        if workshop.overrides(module, "setup"):
            module.trainer = Data(workshop).trainer
            module.setup("fit")
        module.configure_model()
        module.on_load_checkpoint(dict(checkpoint))
        inherit(module, checkpoint["state_dict"])
    module.trainer = None
    return module.cpu().eval()
