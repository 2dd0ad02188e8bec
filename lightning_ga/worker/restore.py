"""Turns a checkpoint back into an ordinary module."""

from collections.abc import Mapping
from typing import Any

from lightning.pytorch import LightningModule

from lightning_ga.core.records import GENES_KEY
from lightning_ga.core.work import WorkerConfig
from lightning_ga.worker.data.loaders import Data
from lightning_ga.worker.factory import ModuleFactory, inherit
from lightning_ga.worker.isolation import isolated


def restore(config: WorkerConfig, checkpoint: Mapping[str, Any]) -> LightningModule:
    """The module in eval mode on the CPU. The data is set up only if the module's `setup` may need it."""
    with isolated(config.threads):
        factory = ModuleFactory(config, 0)
        with factory.varied(checkpoint.get(GENES_KEY, {})):
            module = factory.new_module()
        if factory.overrides(module, "setup"):
            module.trainer = Data(factory).trainer
            module.setup("fit")
        module.configure_model()
        module.on_load_checkpoint(dict(checkpoint))
        inherit(module, checkpoint["state_dict"])
    module.trainer = None
    return module.cpu().eval()
