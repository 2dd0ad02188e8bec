"""Pauses `Trainer.fit` and goes on with it, by taking the private steps of Lightning's own loops."""

import sys
from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any

import torch


class _Begun(Exception):
    pass


def begin_fit(trainer: Any, module: Any, datamodule: Any) -> None:
    """Run `Trainer.fit` up to its first epoch. `advance_fit` goes on from there."""
    loop, fit = trainer.fit_loop, trainer._fit_impl

    def run() -> None:
        loop.setup_data()
        loop.reset()
        loop.on_run_start()
        raise _Begun

    def fit_until_begun(*arguments: Any) -> None:
        with suppress(_Begun):
            fit(*arguments)

    loop.run, trainer._fit_impl = run, fit_until_begun
    try:
        trainer.fit(module, datamodule=datamodule)
    finally:
        del loop.run, trainer._fit_impl
        trainer._signal_connector.teardown()


def is_within_epoch(trainer: Any) -> bool:
    """Whether an epoch has had its starting hooks, and not yet its ending ones."""
    epochs = trainer.fit_loop.epoch_progress.total
    return bool(epochs.started > epochs.completed)


def place_in_data(trainer: Any) -> tuple[int, int, int]:
    """The epoch, and the batches that were trained on: in that epoch, and in all."""
    batches = trainer.fit_loop.epoch_loop.batch_progress
    return trainer.current_epoch, batches.current.ready * is_within_epoch(trainer), batches.total.ready


def advance_fit(trainer: Any, pauses: Callable[[], bool]) -> bool:
    """Go on with a fit until it `pauses` before a batch or an epoch. True if it has ended, with all its hooks."""
    loop, batches = trainer.fit_loop, trainer.fit_loop.epoch_loop
    with torch.autograd.set_detect_anomaly(trainer._detect_anomaly):
        while is_within_epoch(trainer) or not loop.done:
            if not is_within_epoch(trainer):
                if pauses():
                    return False
                start_epoch(trainer)
            with suppress(StopIteration):  # The data has run out, or the module skips the rest of the epoch.
                while not batches.done:
                    if pauses():
                        return False
                    batches.advance(loop._data_fetcher)
                    batches.on_advance_end(loop._data_fetcher)
            loop.on_advance_end()
    loop.on_run_end()
    trainer._teardown()
    call = sys.modules[type(loop).__module__].call
    call._call_callback_hooks(trainer, "on_fit_end")
    call._call_lightning_module_hook(trainer, "on_fit_end")
    call._call_teardown_hook(trainer)
    return True


def start_epoch(trainer: Any) -> None:
    """Run an epoch's starting hooks."""
    loop = trainer.fit_loop
    loop.on_advance_start()
    loop.epoch_loop.reset()
    loop.epoch_loop.on_run_start(loop._data_fetcher)


def detach_data(trainer: Any) -> None:
    """Make a paused Trainer let go of its loaders, and of all else that a copy of it cannot use."""
    for loop in (trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop):
        loop._combined_loader = loop._data_fetcher = None
    trainer._logger_connector._current_fx = None
    trainer.lightning_module._metric_attributes = None  # It knows the metrics by their ids.
    for results in (trainer.fit_loop.epoch_loop._results, trainer.fit_loop.epoch_loop.val_loop._results):
        results.batch = None


def attach_data(trainer: Any, datamodule: Any, stretch: float) -> None:
    """Give a paused Trainer loaders again. `stretch` is how much longer its epochs have become."""
    loop, validation = trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop
    detach_data(trainer)
    trainer._data_connector.attach_datamodule(trainer.lightning_module, datamodule)
    batches, current = loop.max_batches, loop.epoch_loop.batch_progress.current
    current.ready = current.started = current.processed = current.completed = int(current.ready * stretch)
    loop.setup_data()
    if stretch == 1:
        loop.max_batches = batches  # A callback may have changed it.
    loop._data_fetcher.fetched += current.ready * is_within_epoch(trainer)
    if trainer.enable_validation:
        trainer.validating = True
        validation.setup_data()
        trainer.training = True


def set_progress(trainer: Any, epoch: int, steps: int, index: int = 0, batches: int = 0) -> None:
    """Make a Trainer count so many epochs and optimizer steps, and so many batches in this epoch and in all."""
    loop = trainer.fit_loop.epoch_loop
    optimizer, epochs = loop.automatic_optimization.optim_progress.optimizer, trainer.fit_loop.epoch_progress
    counts = [(each, steps) for each in (optimizer.step.total, loop.manual_optimization.optim_step_progress.total)]
    counts += [(epochs.total, epoch), (epochs.current, epoch), (loop.batch_progress.total, batches)]
    for tracker, count in counts:
        vars(tracker).update(dict.fromkeys(vars(tracker), count))
    loop._batches_that_stepped = steps
    if index:
        start_epoch(trainer)
        vars(loop.batch_progress.current).update(dict.fromkeys(vars(loop.batch_progress.current), index))


def hold_on_until(trainer: Any, steps: int) -> None:
    """Keep a fit from stopping early before this step."""
    trainer.fit_loop.epoch_loop.min_steps = steps


_COUNTERS = (
    *("should_stop", "accumulate_grad_batches", "_logger_connector._callback_metrics"),
    *("_logger_connector._logged_metrics", "_logger_connector._first_loop_iter"),
    *(f"fit_loop.{name}" for name in ("epoch_progress", "max_epochs", "max_batches", "_skip_backward")),
    *(
        f"fit_loop.epoch_loop.{name}"
        for name in (
            *("batch_progress", "scheduler_progress", "max_steps", "min_steps", "_batches_that_stepped"),
            *("automatic_optimization.optim_progress", "manual_optimization.optim_step_progress"),
            "val_loop.batch_progress",
        )
    ),
)


def counters(trainer: Any) -> dict[str, Any]:
    """All that a Trainer itself keeps from batch to batch, with this epoch's totals of what is logged."""
    totals = {
        name: [each.value, getattr(each, "cumulated_batch_size", None), each.has_reset]
        for name, each in trainer.fit_loop.epoch_loop._results.items()
        if each.is_tensor
    }
    return {"totals": totals} | {name: attrgetter(name)(trainer) for name in _COUNTERS}


def set_counters(trainer: Any, values: dict[str, Any]) -> None:
    """Take on what `counters` returned. Only the totals of what this Trainer has logged before are set."""
    for name in _COUNTERS:
        owner, _, attribute = name.rpartition(".")
        setattr(attrgetter(owner)(trainer) if owner else trainer, attribute, values[name])
    for name, each in trainer.fit_loop.epoch_loop._results.items():
        if name in values["totals"]:
            each.value, each.cumulated_batch_size, each.has_reset = values["totals"][name]
            each._computed = None
