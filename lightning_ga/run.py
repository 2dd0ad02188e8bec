"""A run folder, opened for reading."""

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_ga.config import yaml_text
from lightning_ga.core.errors import InputError
from lightning_ga.reporting import frames
from lightning_ga.reporting.history import RunHistory
from lightning_ga.storage.folder import RunFolder

if TYPE_CHECKING:
    from lightning.pytorch import LightningModule
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from lightning_ga.core.work import WorkerConfig


class Run:
    """A run's results. `evolve`, `resume` and `load` return one."""

    def __init__(self, folder: RunFolder, code: dict[str, Any] | None = None) -> None:
        """`code` holds the model and data where they were given as Python objects."""
        self._folder, self._code = folder, code or {}

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r}, best={self.result.get('best')})"

    @property
    def folder(self) -> Path:
        """Where the run's files are."""
        return self._folder.path

    @property
    def best_checkpoint(self) -> Path:
        """best.ckpt, which your module's `load_from_checkpoint` opens."""
        return self._folder.best

    @property
    def result(self) -> dict[str, Any]:
        """The content of result.json."""
        return self._folder.result()

    @property
    def config(self) -> dict[str, Any]:
        """The content of config.yaml."""
        return dict(yaml_text.parse(self._folder.config.read_bytes(), str(self._folder.config))[0])

    @property
    def individuals(self) -> DataFrame:
        """One row for each individual, with the columns of individuals.csv."""
        return frames.individuals(self._folder)

    @property
    def generations(self) -> DataFrame:
        """One row for each finished generation: its members, and their best, mean and worst."""
        return frames.generations(self._folder)

    @property
    def schedule(self) -> DataFrame:
        """The winner's φ and genes in each fine-tune of its line, as in schedule.csv."""
        return frames.schedule(self._folder)

    @cached_property
    def best_module(self) -> LightningModule:
        """The best individual ever seen, in eval mode on the CPU. This builds the classes that the config names."""
        from lightning_ga.worker.restore import restore

        if not self.best_checkpoint.exists():
            raise InputError(f"{self.folder} has no best.ckpt: no individual was trained successfully.")
        return restore(*self._with_config(self.best_checkpoint))

    @cached_property
    def ensemble(self) -> LightningModule | None:
        """A module like `best_module` whose output is the mean of several individuals'. None unless that was fitter."""
        from lightning_ga.worker.restore import restore_ensemble

        return restore_ensemble(*self._with_config(self._folder.ensemble)) if self.result.get("ensemble") else None

    def _with_config(self, checkpoint: Path) -> tuple[WorkerConfig, Any]:
        import torch

        from lightning_ga.config.sources import Sources

        on_cpu = {"trainer": {"accelerator": "cpu", "callbacks": [], "plugins": []}}
        config = Sources(self._folder.config, self._code | on_cpu).config()
        return config.worker_config(only_restoring=True), torch.load(checkpoint, weights_only=True)

    def plots(self) -> dict[str, Figure]:
        """The report's figures, by name."""
        from lightning_ga.reporting.plots import draw

        return draw(RunHistory(self._folder))


def load(folder: str | Path, model: Any = None, data: Any = None) -> Run:
    """Reopen a run. For `best_module`, give the model again if `evolve` got it as a Python object."""
    return Run(RunFolder.existing(Path(folder).expanduser()), as_code(model, data))


def as_code(model: Any, data: Any) -> dict[str, Any]:
    """The settings for a model and data that were passed in Python."""
    return {key: value for key, value in (("model", model), ("data", data)) if value is not None}
