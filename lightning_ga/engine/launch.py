"""Starts a checked config in a new folder, or goes on in an old one."""

import itertools
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from lightning_ga.config import identity, yaml_text
from lightning_ga.config.schema import Config
from lightning_ga.core.callbacks import Callback
from lightning_ga.core.errors import InputError
from lightning_ga.core.secrets import redact
from lightning_ga.core.signals import Signals
from lightning_ga.engine.driver import Driver
from lightning_ga.executors import choice
from lightning_ga.storage.files import write_text
from lightning_ga.storage.folder import RunFolder


def begin(config: Config, folder: RunFolder, keep_folder: bool, view: Callback, signals: Signals) -> None:
    """Make the folder, and run the config in it. Without `keep_folder`, a run that cannot start leaves nothing."""
    config = settled(config)
    plain = config.as_plain()
    with folder.created(yaml_text.dump(plain), keep_folder, name=folder.path.name, settings=redact(plain)):
        Driver(config, folder, [view], signals).run()


def go_on(config: Config, folder: RunFolder, view: Callback, signals: Signals) -> None:
    """The caller holds the folder's lock."""
    config = settled(config)
    plain = config.as_plain()
    identity.require_same(folder.manifest()["settings"], redact(plain))
    Driver(config, folder, [view], signals).run(lambda: write_text(folder.config, yaml_text.dump(plain), durable=True))


def settled(config: Config) -> Config:
    """The config with numbers for the `auto` settings on which results depend, and with a direction for its fitness."""
    executor = choice.settle(config.executor, config.trainer, config.build_method().width)
    config = config.model_copy(update={"executor": executor})
    if config.fitness.mode:
        return config
    return config.model_copy(update={"fitness": config.fitness.model_copy(update={"mode": _mode(config)})})


def _mode(config: Config) -> str:
    """Ask the module. A torchmetrics object knows which way is better, and anything else would be a guess."""
    executor, worker_config = choice.start(config.executor, config.worker_config(), 1, print, in_process=True)
    with closing(executor):
        higher_is_better = executor.open(replace(worker_config, evaluator="one by one")).higher_is_better
    if higher_is_better is None:
        metric = config.fitness.metric
        raise InputError(f"fitness.metric: say whether higher '{metric}' is better: set fitness.mode to max or min.")
    return "max" if higher_is_better else "min"


def new_folder(name: str) -> Path:
    """A folder that no other process can have chosen too."""
    stem = f"{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    for number in itertools.count(1):
        path = Path("mlruns") / (stem if number == 1 else f"{stem}-{number}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            continue
        except OSError as error:
            raise InputError(f"Cannot make {path}: {error.strerror}. Choose a folder with --out.") from None
        break
    return path
