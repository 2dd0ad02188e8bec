"""Runs several configs over several seeds at one budget."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from lightning_ga.comparing import planning
from lightning_ga.comparing.comparison import Comparison
from lightning_ga.comparing.planning import ComparisonPlan
from lightning_ga.comparing.tracking import log_comparison
from lightning_ga.config import identity, yaml_text
from lightning_ga.config.schema import Config
from lightning_ga.config.sources import ConfigSource, Sources
from lightning_ga.core.errors import AllDiverged, InputError, RunError
from lightning_ga.core.process import reusing_processes
from lightning_ga.core.secrets import redact
from lightning_ga.core.signals import Signals
from lightning_ga.engine import launch
from lightning_ga.engine.terminal import Terminal
from lightning_ga.storage.comparison import ComparisonFolder
from lightning_ga.storage.files import locked, write_text
from lightning_ga.storage.folder import RunFolder

_MOST_SEEDS = 1000


def compare(
    configs: Sequence[ConfigSource] | Mapping[str, ConfigSource | Sequence[ConfigSource]],
    *,
    seeds: int = 5,
    steps: int | None = None,
    seconds: float | None = None,
    controls: bool = False,
    by: str = "test",
    overrides: Sequence[str] = (),
    out: str | Path | None = None,
    progress: bool = True,
    **settings: Any,
) -> Comparison:
    """Run each config with each seed, and judge the first against the others.

    Args:
        configs: YAML files, shipped configs or dicts of settings. In a dict by name, each may also be a list of those.
        seeds: How many, counting up from the first config's.
        steps: The budget of every run, with the scoring for fitness counted in.
        seconds: The budget in time instead. With neither, the first config's `stop` gives the budget.
        controls: Add three single networks made from the first config: `baseline`, `restarts` and `strong`. A search
            for an architecture gets a control of its own instead.
        by: `test`, or `fitness` when the verdict is to choose settings, which test data must never do.
        overrides: Lines of `key.path=value`, for all the configs.
        out: The comparison's folder. If it holds this comparison already, only the missing runs are made.
        progress: Whether to show progress on stderr.
        settings: Any key of a config, for all of them, such as `model=MyModule`.
    """
    if not isinstance(configs, Mapping):
        listed = [configs] if isinstance(configs, str | Path) else list(configs)
        configs = dict(zip(planning.names_for(listed), listed, strict=True))
    if type(seeds) is not int or not 1 <= seeds <= _MOST_SEEDS:
        raise InputError(f"seeds: should be a whole number from 1 to {_MOST_SEEDS:,}; got {seeds!r}.")
    if by not in ("test", "fitness"):
        raise InputError(f"by: should be test or fitness; got {by!r}.")
    if steps is not None and (type(steps) is not int or steps < 1):
        raise InputError(f"steps: should be a whole number above 0; got {steps!r}.")
    if seconds is not None and not 0 < seconds < float("inf"):
        raise InputError(f"seconds: should be a number above 0; got {seconds!r}.")
    resolved = {name: _resolve(each, overrides, settings) for name, each in configs.items()}
    if by == "fitness" and len({each.fitness for each in resolved.values()}) > 1:
        raise InputError("by: the configs measure fitness in different ways, so it cannot be compared.")
    arranged = planning.arrange(resolved, steps, seconds, controls)
    folder = ComparisonFolder(Path(out).expanduser() if out else launch.new_folder("comparison"))
    first_seed = next(iter(resolved.values())).seed
    return _carry_out(arranged, range(first_seed, first_seed + seeds), by, folder, progress)


def resume_comparison(path: str | Path, overrides: Sequence[str] = (), progress: bool = True) -> Comparison:
    """Finish the runs that a stopped comparison lacks."""
    folder = ComparisonFolder(Path(path).expanduser())
    plan = folder.plan()
    configs = {name: _resolve(folder.config(name), overrides, {}) for name in plan["configs"]}
    return _carry_out(ComparisonPlan(configs, plan["unit"], plan["terms"]), plan["seeds"], plan["by"], folder, progress)


def _resolve(
    entry: ConfigSource | Sequence[ConfigSource], overrides: Sequence[str], settings: Mapping[str, Any]
) -> Config:
    entries = [entry] if isinstance(entry, str | Path | Mapping) else entry
    sources = Sources(*entries, settings, overrides=overrides)
    config = sources.config()
    with sources.locating():
        (settled := launch.settled(config)).worker_config()  # A wrong name shows now, and not when its turn comes.
    return config.model_copy(update={"fitness": settled.fitness})


def _carry_out(
    arranged: ComparisonPlan, seeds: Sequence[int], by: str, folder: ComparisonFolder, progress: bool
) -> Comparison:
    if not folder.exists():
        folder.require_unused()
    with locked(folder.path), reusing_processes(), closing(Terminal(quiet=not progress, live=False)) as view:
        _note_plan(arranged, seeds, by, folder)
        view.say(f"{arranged.terms}\nIf this stops, go on with: lightning-ga resume {folder.path}")
        names = list(arranged.configs)
        # Seed by seed, so that a comparison that is cut short is still a balanced one.
        for number, (seed, name) in enumerate(((seed, name) for seed in seeds for name in names), 1):
            config = arranged.configs[name].model_copy(update={"seed": seed})
            if arranged.unit == "matched" and name != names[0]:
                work = max(1, folder.run(names[0], seed).result()["work"])
                config = config.model_copy(update={"stop": config.stop.model_copy(update={"work": work})})
            if not folder.is_finished(run := folder.run(name, seed)):
                view.say(f"\nRun {number} of {len(names) * len(seeds)}: {name}, seed {seed}", "bold")
                _finish(config, run, name, progress)
        (comparison := Comparison(folder)).write()
        if (tracking := arranged.configs[names[0]].tracking).enabled:
            try:
                folder.update_plan(mlflow_run_id=log_comparison(folder, tracking, comparison.result))
                folder.write_result(comparison.result)
            except RunError as error:
                view.on_notice(f"{error} Deliver it with: lightning-ga resume {folder.path}")
        view.say(f"\nReport: {folder.report}\n")
    return comparison


def _note_plan(arranged: ComparisonPlan, seeds: Sequence[int], by: str, folder: ComparisonFolder) -> None:
    """Refuses to mix in runs that were made under other settings. More seeds and configs are welcome."""
    plains = {name: each.as_plain() for name, each in arranged.configs.items()}
    begun = {name for name, run in folder.runs() if run.history.size()} if folder.exists() else set()
    before = folder.plan() if begun else {}
    if begun and (before["terms"] != arranged.terms or not begun <= plains.keys()):
        raise InputError(
            f"{folder.path} holds a comparison of {', '.join(before['configs'])}. "
            f"{before['terms']} Choose another folder for this one."
        )
    for name in sorted(begun):
        try:
            identity.require_same(before["configs"][name], redact(plains[name]), but_for=("stop",))
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
    for name, plain in plains.items():
        write_text(folder.config(name), yaml_text.dump(plain), durable=True)
    known = {*before.get("seeds", ()), *seeds}
    folder.update_plan(configs=redact(plains), seeds=sorted(known), unit=arranged.unit, terms=arranged.terms, by=by)


def _finish(config: Config, run: RunFolder, name: str, progress: bool) -> None:
    with closing(Terminal(quiet=not progress)) as view, Signals() as signals:
        try:
            if run.exists():
                with run.locked():
                    launch.go_on(config, run, view, signals)
            else:
                launch.begin(config, run, False, view, signals)
        except AllDiverged:
            run.update_manifest(diverged=True)
            view.on_notice(f"A whole generation diverged. {name} keeps the best before it, if there is one.")
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
