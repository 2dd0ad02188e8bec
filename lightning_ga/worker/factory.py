"""Makes a new module and a new Trainer for each use, so that nothing carries over between individuals."""

import copy
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import platformdirs
import torch
from lightning.pytorch import LightningModule, Trainer
from torch import nn

from lightning_ga import compat
from lightning_ga.core.errors import InputError
from lightning_ga.core.model_info import Layout
from lightning_ga.core.records import Genes, Weights, as_genes, genes_of
from lightning_ga.core.seeds import derive
from lightning_ga.core.settings import LINE_CALLBACKS, LINE_TRAINER_KEYS, OWNED_CALLBACKS
from lightning_ga.core.work import WorkerConfig
from lightning_ga.worker.copying import duplicate
from lightning_ga.worker.isolation import seed_all
from lightning_ga.worker.logger import folder_logger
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
        self.has_genes = False
        """Whether this is within `varied`, with other arguments than the config's."""
        # A factory may hand out one module every time, or build each around one backbone. Such tensors are the
        # user's, and only copies are trained.
        first = compat.within_compiled(built := self._build())
        self.pl, self.is_compiled = _lightning_of(first), first is not built
        self.logger = folder_logger(self.pl, config.log_folder)
        self.same_when_built: set[str] | None = None
        """The keys of frozen weights that every new module has alike, for whoever has looked."""
        self.as_built: Any = None
        """A description of a new module with the present genes, for whoever has made one."""
        _check_evolvable(config, first)
        self._built_with = dict(first.hparams) if built is config.model.value else {}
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
        self.as_built = None

    @contextmanager
    def varied(self, genes: Genes, alone: bool = False) -> Iterator[None]:
        """Within this block, modules are built with the arguments that `genes` give the model.

        With `alone`, those of any block around this one do not apply.
        """
        before, arguments = (self.model, self._build, self.model_genes, self.as_built), genes_of("model", genes)
        is_set = all(repr(self.model_genes.get(name, self)) == repr(each) for name, each in as_genes(arguments).items())
        if is_set and not alone:
            yield
            return
        had_genes, self.has_genes = self.has_genes, True
        try:
            if alone:
                self.model, self.model_genes = self.config.model, {}
            self.set_arguments(arguments)
            yield
        finally:
            self.model, self._build, self.model_genes, self.as_built = before
            self.has_genes = had_genes

    def overrides(self, instance: object, hook: str) -> bool:
        """Whether a module or DataModule has its own version of one of Lightning's hooks."""
        return bool(self.pl.utilities.model_helpers.is_overridden(hook, instance))

    def starts_by_hook(self, module: LightningModule) -> bool:
        """Whether the start of a fit runs code of the module that `load_from_checkpoint` does not."""
        return self.overrides(module, "setup") or self.overrides(module, "on_fit_start")

    def new_module(self, seed: int | None = None, compiled: bool = False) -> LightningModule:
        """Unless given a seed, every module is built alike, random attributes outside its state dict included.

        One that is wrapped in `torch.compile` stays so only if `compiled`: a trial or a scoring would not repay that.
        """
        seed_all(derive(self.config.seed, "module") if seed is None else seed)
        module = self._build()
        is_shared = any(id(each) in self._users_own for each in (module, *module.parameters(), *module.buffers()))
        module = duplicate(module) if is_shared else module
        return (compat.unwrapped if compiled else compat.within_compiled)(module)  # type: ignore[no-any-return]

    def module(
        self, weights: Weights | None, seed: int | None = None, as_line: bool = False, compiled: bool = False
    ) -> LightningModule:
        """A module that takes on `weights` once a Trainer has had it build its layers, as far as they fit by then."""
        module = self.new_module(seed, compiled)
        setup, configure_model, configure_callbacks = module.setup, module.configure_model, module.configure_callbacks
        pending = dict(weights or {})

        def set_up(stage: str) -> None:
            setup("fit")  # Within `fit`, validation has no stage of its own.
            if stage == "test":  # As after fitting.
                configure_and_inherit()
                setup(stage)
                override(module, configure_model=do_nothing)

        def configure_and_inherit() -> None:
            configure_model()
            module.trainer.precision_plugin.convert_module(module)
            _load_what_fits(module, pending)
            apply_layout(module, self.layout)
            if not module.training:
                _train_unfrozen(module)

        def usable_callbacks() -> list[Any]:
            given = configure_callbacks()
            usable = _usable([each for each in (given if isinstance(given, Sequence) else [given]) if each], as_line)
            if usable or self._callbacks:  # Their `setup` may copy the module, to average its weights.
                _load_what_fits(module, pending)
            return usable

        override(module, prepare_data=do_nothing, setup=set_up, configure_model=configure_and_inherit)
        override(module, configure_callbacks=usable_callbacks, forget_weights=pending.clear)
        return module

    def release(self, module: LightningModule) -> None:
        """Take our hooks off a module whose fit has begun, so that its copies do without them."""
        vars(module).pop("forget_weights")()
        for name in ("prepare_data", "setup", "configure_model", "configure_callbacks"):
            del vars(module)[name]

    def callbacks(self, as_line: bool) -> list[Any]:
        """New ones of those in the config that apply."""
        return _usable([copy.deepcopy(make()) for make in self._callbacks], as_line)

    def left_out(self) -> list[str]:
        """The names of the config's Trainer arguments and callbacks that do not apply under its method."""
        as_line, given = self.config.needs.lines, [make() for make in self._callbacks]
        keys = [] if as_line else list(self.config.trainer.for_lines)
        return keys + [type(each).__name__ for each in given if not _usable([each], as_line)]

    def trainer(self, hooks: Sequence[Any] = (), callbacks: Sequence[Any] = (), **arguments: Any) -> Trainer:
        """A Trainer that writes nothing and knows of no cluster. `hooks` are our callbacks, which run first."""
        settings = self.config.trainer
        own = ("devices", "callbacks", "plugins", *LINE_TRAINER_KEYS)
        passed = {key: value for key, value in settings if key not in own} | {"num_sanity_val_steps": 0}
        plugins = [copy.deepcopy(make()) for make in self._plugins]
        environments = importlib.import_module(f"{self.pl.__name__}.plugins.environments")
        with compat.known_plugins(environments.LightningEnvironment):
            trainer: Trainer = self.pl.Trainer(
                devices=[self._device] if settings.accelerator == "cuda" else 1,
                callbacks=[*hooks, *callbacks],
                plugins=[environments.LightningEnvironment(), *plugins],
                logger=self.logger,
                # Under SLURM, a Trainer resumes any hpc_ckpt file that it finds in its root folder.
                default_root_dir=platformdirs.user_cache_path("lightning-ga") / "trainer",
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                enable_autolog_hparams=False,
                **passed | arguments,
            )
        compat.without_profiler(trainer)
        if settings.accelerator == "cuda":
            torch.cuda.init()  # Or the first job's seed would not reach the device.
        return trainer

    def _check_callback(self, callback: Any) -> None:
        name = type(callback).__name__
        if not isinstance(callback, self.pl.Callback):
            raise InputError(f"trainer.callbacks: {name} is not a {self.pl.__name__}.Callback.")


def inherit(module: LightningModule, weights: Weights) -> None:
    """Load the weights, as strictly as the module asks."""
    module.load_state_dict(weights, strict=module.strict_loading)


def _check_evolvable(config: WorkerConfig, module: object) -> None:
    wanted = config.needs.model
    if wanted and wanted not in (each.__name__ for each in type(module).__mro__):
        raise InputError(f"model: this method evolves lightning_ga.zoo.{wanted}, and not {type(module).__name__}.")
    if wanted and config.start_from:
        raise InputError("start_from: this method evolves the structure, so no one set of weights fits its founders.")


def _usable(callbacks: Sequence[Any], as_line: bool) -> list[Any]:
    unusable = {*OWNED_CALLBACKS, *(() if as_line else LINE_CALLBACKS)}
    return [each for each in callbacks if unusable.isdisjoint(base.__name__ for base in type(each).__mro__)]


def _load_what_fits(module: LightningModule, weights: Weights) -> None:
    """A hook may yet prune or replace layers. Whoever uses the module loads the weights strictly after that."""
    if weights:
        with suppress(RuntimeError):
            inherit(module, weights)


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
