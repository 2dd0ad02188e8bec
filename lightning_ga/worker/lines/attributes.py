"""What training has changed in a module besides its state dict, such as a temperature or a counter."""

from collections.abc import Collection
from typing import Any

from lightning.pytorch import LightningModule
from torchmetrics import Metric, MetricCollection

from lightning_ga.compat import TRAINER_ATTRIBUTE
from lightning_ga.worker.copying import HostTensors
from lightning_ga.worker.factory import ModuleFactory
from lightning_ga.worker.lines.differences import changes
from lightning_ga.worker.lines.plain_state import KEPT, Description, describe, impose


def changed_attributes(
    factory: ModuleFactory, module: LightningModule, ignored: Collection[int], to_host: HostTensors
) -> Description:
    """How `module` differs from a newly built one, or None."""
    if factory.as_built is None:
        factory.as_built = described(factory.new_module(), ignored, HostTensors())
    changed = changes(described(module, ignored, to_host), factory.as_built)
    return None if changed is KEPT else changed


def set_attributes(module: LightningModule, changed: Description) -> list[str]:
    """Give a module that has been set up what `changed_attributes` found, and return the places that cannot be."""
    return impose(changed or KEPT, module, module.state_dict(keep_vars=True), module.device)


def described(module: LightningModule, ignored: Collection[int], to_host: HostTensors) -> Description:
    """The module's attributes, without its metrics and whatever it keeps of its optimizers."""
    _ = module.hparams  # Made on first use.
    others: list[Any] = [each for each in module.modules() if isinstance(each, Metric | MetricCollection)]
    if trainer := vars(module)[TRAINER_ATTRIBUTE]:
        others += [trainer, *trainer.optimizers, *(each.scheduler for each in trainer.lr_scheduler_configs)]
    weights = module.state_dict(keep_vars=True)
    return describe(module, weights, {*ignored, *map(id, others)}, to_host, for_training=False)
