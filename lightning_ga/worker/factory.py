"""Makes a new module and a new Trainer for each use, so that nothing carries over between individuals."""

import copy
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import platformdirs
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn

from lightning_ga import compat
from lightning_ga.core.errors import InputError
from lightning_ga.core.records import Genes, Weights, as_genes, genes_of
from lightning_ga.core.seeds import derive
from lightning_ga.core.settings import OWNED_CALLBACKS
from lightning_ga.core.work import Layout, WorkerConfig
from lightning_ga.worker.isolation import seed_all
from lightning_ga.worker.training.layout import apply_layout


def do_nothing(*args: Any, **kwargs: Any) -> None:
    """Stands in for a hook that must not run."""


def override(target: object, **methods: Callable[..., Any]) -> None:
    """Replace methods on one throwaway instance, leaving its class alone."""
    vars(target).update(methods)


class ModuleFactory:
    """Builds the config's module, with any genes and weights, and its Trainer."""

    def __init__(self, config: WorkerConfig, device: int) -> None:
        self.config = config
        self.layout: Layout = "plain"
        self.keeps_data_on_gpu = True
        self._device = device
        self.model, self._build = config.model, config.model.factory("model")
        self.model_genes: dict[str, Any] = {}
        # A factory may hand out one module every time, or build each around one backbone. Such tensors are the
        # user's, and only copies are trained.
        first = self._build()
        self.pl = _lightning_of(first)
        _check_evolvable(config, first)
        self._built_with = dict(first.hparams) if first is config.model.value else {}
        self._users_own = {id(each): each for each in (first, *first.parameters(), *first.buffers())}
        self._callbacks, self._plugins = (
            [each.factory(f"trainer.{key}.{index}") for index, each in enumerate(getattr(config.trainer, key))]
            for key in ("callbacks", "plugins")
        )
        for make in self._callbacks:
            self._check_callback(make())
        try:
            self.trainer()
        except (ValueError, self.pl.utilities.exceptions.MisconfigurationException) as error:
            raise InputError(f"trainer: {error}") from None

    @property
    def device(self) -> torch.device:
        """The CUDA GPU that this worker trains on, or else the CPU."""
        return torch.device("cuda", self._device) if self.config.trainer.accelerator == "cuda" else torch.device("cpu")

    @property
    def data_device(self) -> torch.device:
        """Where data sets of tensors are kept. Code that handles a batch before its transfer expects the CPU."""
        return self.device if self.keeps_data_on_gpu else torch.device("cpu")

    def set_arguments(self, arguments: Mapping[str, Any]) -> None:
        """A module that is already built takes only the arguments that it has."""
        built = self._built_with
        news = {name: each for name, each in arguments.items() if name not in built or built[name] != each}
        self.model = self.model.with_arguments(news, "model")
        self._build, self.model_genes = self.model.factory("model"), self.model_genes | as_genes(arguments)

    @contextmanager
    def varied(self, genes: Genes) -> Iterator[None]:
        """Within this block, modules are built with the arguments that `genes` give the model."""
        before = self.model, self._build, self.model_genes
        try:
            if arguments := genes_of("model", genes):
                self.set_arguments(arguments)
            yield
        finally:
            self.model, self._build, self.model_genes = before

    def overrides(self, instance: object, hook: str) -> bool:
        """Whether a module or DataModule has its own version of one of Lightning's hooks."""
        return bool(self.pl.utilities.model_helpers.is_overridden(hook, instance))

    def new_module(self, seed: int | None = None) -> LightningModule:
        """Unless given a seed, every module is built alike, random attributes outside its state dict included."""
        seed_all(derive(self.config.seed, "module") if seed is None else seed)
        module: LightningModule = self._build()
        is_shared = any(id(each) in self._users_own for each in (module, *module.parameters(), *module.buffers()))
        return copy.deepcopy(module) if is_shared else module

    def module(self, weights: Weights | None, seed: int | None = None) -> LightningModule:
        """A module that takes on `weights` once a Trainer has had it build all its layers."""
        module = self.new_module(seed)
        setup, configure_model, configure_callbacks = module.setup, module.configure_model, module.configure_callbacks

        def set_up(stage: str) -> None:
            setup("fit")  # Many modules build their layers for this stage only.
            if stage != "fit":
                setup(stage)

        def configure_and_inherit() -> None:
            configure_model()
            module.trainer.precision_plugin.convert_module(module)
            if weights is not None:
                inherit(module, weights)
            apply_layout(module, self.layout)
            if not module.training:
                _train_unfrozen(module)

        def usable_callbacks() -> list[Any]:
            given = configure_callbacks()
            return [
                each for each in (given if isinstance(given, Sequence) else [given]) if each and not _is_owned(each)
            ]

        override(module, prepare_data=do_nothing, setup=set_up, configure_model=configure_and_inherit)
        override(module, configure_callbacks=usable_callbacks)
        return module

    def trainer(self, hooks: Sequence[Any] = (), with_callbacks: bool = False, **arguments: Any) -> Trainer:
        """A Trainer that writes nothing and knows of no cluster. `hooks` are callbacks that run first."""
        settings = self.config.trainer
        passed = {key: value for key, value in settings if key not in ("devices", "callbacks", "plugins")}
        callbacks = [copy.deepcopy(make()) for make in self._callbacks] if with_callbacks else []
        plugins = [copy.deepcopy(make()) for make in self._plugins]
        environments = importlib.import_module(f"{self.pl.__name__}.plugins.environments")
        with compat.known_plugins(environments.LightningEnvironment):
            trainer: Trainer = self.pl.Trainer(
                devices=[self._device] if settings.accelerator == "cuda" else 1,
                callbacks=[*hooks, *callbacks],
                plugins=[environments.LightningEnvironment(), *plugins],
                logger=self.pl.loggers.logger.DummyLogger(),
                # Under SLURM, a Trainer resumes any hpc_ckpt file that it finds in its root folder.
                default_root_dir=platformdirs.user_cache_path("lightning-ga") / "trainer",
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                enable_autolog_hparams=False,
                num_sanity_val_steps=0,
                **passed | arguments,
            )
        if settings.accelerator == "cuda":
            torch.cuda.init()  # Or the first job's seed would not reach the device.
        return trainer

    def _check_callback(self, callback: Any) -> None:
        name = type(callback).__name__
        if not isinstance(callback, self.pl.Callback):
            raise InputError(f"trainer.callbacks: {name} is not a {self.pl.__name__}.Callback.")
        if _is_owned(callback):
            raise InputError(
                f"trainer.callbacks: {name} cannot work within a fine-tune. "
                "lightning-ga itself stops, saves and shows the run; remove the callback."
            )


def inherit(module: LightningModule, weights: Weights) -> None:
    """Load the weights, as strictly as the module asks."""
    module.load_state_dict(weights, strict=module.strict_loading)


def _check_evolvable(config: WorkerConfig, module: object) -> None:
    wanted = config.needs.model
    if wanted and wanted not in (each.__name__ for each in type(module).__mro__):
        raise InputError(f"model: this method evolves lightning_ga.zoo.{wanted}, and not {type(module).__name__}.")
    if wanted and config.start_from:
        raise InputError("start_from: this method evolves the structure, so no one set of weights fits its founders.")


def _is_owned(callback: object) -> bool:
    return any(base.__name__ in OWNED_CALLBACKS for base in type(callback).__mro__)


def _lightning_of(module: object) -> Any:
    """The package that the module derives from: a Trainer accepts only its own package's modules."""
    for base in type(module).__mro__:
        if base.__name__ == "LightningModule":
            return importlib.import_module(base.__module__.partition(".core")[0])
    raise InputError(f"model: {type(module).__name__} is not a LightningModule.")


def _train_unfrozen(module: nn.Module) -> None:
    """Undo an `eval()` of the whole module, which `Trainer.fit` would keep, except in its frozen parts."""
    module.train()
    for part in module.modules():
        parameters = list(part.parameters())
        if parameters and not any(each.requires_grad for each in parameters):
            part.eval()
