"""Each private name of torch and Lightning still does what `compat` takes it for."""

import importlib.metadata

import lightning as L
import psutil
import pytest
import torch
from lightning.fabric.utilities import registry
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities import CombinedLoader
from torch import nn
from torch.optim import lr_scheduler
from torch.utils.data import DataLoader

from lightning_ga import compat
from lightning_ga.compat import fit_loop
from tests import modules as m
from tests.support import is_gone

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}


def test_the_bases_of_convolutions_and_norms():
    assert all(issubclass(each, compat.ConvBase) for each in (nn.Conv1d, nn.Conv3d, nn.ConvTranspose2d))
    assert all(issubclass(each, compat.NormBase) for each in (nn.BatchNorm1d, nn.InstanceNorm2d, nn.SyncBatchNorm))
    assert not issubclass(nn.LayerNorm, compat.NormBase)


def test_trees():
    tree = {"a": [1, 2], "b": (3,)}
    leaves, structure = compat.tree_flatten(tree)
    assert leaves == compat.tree_leaves(tree) == [1, 2, 3]
    assert compat.tree_unflatten("123", structure) == compat.tree_map(str, tree) == {"a": ["1", "2"], "b": ("3",)}


def test_a_kernel_is_called_bare_and_tells_what_it_changes():
    x, aten = torch.rand(2, 3), torch.ops.aten
    assert compat.storage_id(x) == compat.storage_id(x.t()) != compat.storage_id(x.clone())
    assert [compat.changes_arguments(each) for each in (aten.mul.Tensor, aten.mul_.Tensor)] == [False, True]
    with compat.below_autograd():
        for call in (compat.bare(aten.mul.Tensor), *compat.bindings(aten.mul.Tensor)):
            assert torch.equal(call(x, x), x * x)
    assert not compat.without_onednn(lambda: torch.backends.mkldnn.enabled) and torch.backends.mkldnn.enabled


@pytest.mark.parametrize("name", vars(compat.foreach))
def test_an_operation_on_a_list_equals_that_on_each(name):
    others = {"norm": 0, "sqrt_": 0, "zero_": 0, "addcmul_": 2, "lerp_": 2}.get(name, 1)
    first, *rest = ([torch.rand(3) + 1, torch.rand(2) + 1] for _ in range(1 + others))
    expected = [
        getattr(torch.Tensor, name.replace("maximum_", "maximum"))(a.clone(), *b)
        for a, *b in zip(first, *rest, strict=True)
    ]
    result = getattr(compat.foreach, name)(first, *rest)
    torch.testing.assert_close(list(first if name.endswith("_") else result), expected)


def test_the_attribute_that_holds_the_trainer():
    vars(module := m.Classifier())[compat.TRAINER_ATTRIBUTE] = stand_in = object()
    assert module.trainer is stand_in


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cublas_workspaces_are_freed():
    matrix = torch.rand(64, 64, device="cuda")
    torch.mm(matrix, matrix)
    before = torch.cuda.memory_allocated()
    compat.free_cublas_workspaces()
    assert torch.cuda.memory_allocated() < before


def test_a_replaced_convolution_gets_the_layers_tensors():
    compat.replace_convolution(layer := nn.Conv2d(1, 1, 1), lambda *tensors: tensors)
    assert list(map(id, layer(maps := torch.rand(1, 1, 2, 2)))) == list(map(id, (maps, layer.weight, layer.bias)))


def test_inner_schedulers_and_step_hooks_are_found():
    optimizer = torch.optim.SGD([nn.Parameter(torch.zeros(1))], 0.1)
    inner = [lr_scheduler.LinearLR(optimizer), lr_scheduler.ExponentialLR(optimizer, 0.9)]
    for outer in (lr_scheduler.SequentialLR(optimizer, inner, [3]), lr_scheduler.ChainedScheduler(inner)):
        assert compat.inner_schedulers(outer) == inner
    for register in (optimizer.register_step_pre_hook, optimizer.register_step_post_hook):
        assert not compat.has_step_hooks(optimizer)
        with register(print):
            assert compat.has_step_hooks(optimizer)


def test_a_loaders_persistent_workers_are_ended():
    loader = DataLoader(range(4), num_workers=1, persistent_workers=True, multiprocessing_context="fork")
    before = set(psutil.Process().children())
    list(loader)
    (worker,) = set(psutil.Process().children()) - before
    compat.end_workers(loader)
    assert is_gone(worker)


def test_a_combined_loader_keeps_its_mode():
    combined = compat.combined_like(CombinedLoader([[0], [0]], "max_size_cycle"), [[1, 2], [3]])
    assert [batch for batch, *_ in combined] == [[1, 3], [2, 3]]


class AllInOne(L.LightningModule):
    def __init__(self, settings):
        super().__init__()
        self.save_hyperparameters(settings)


def test_the_argument_that_holds_all_hyperparameters():
    assert compat.hparams_name(AllInOne({"lr": 1})) == "settings"


class Holder(L.LightningModule):
    def __init__(self, activation: nn.Module):
        super().__init__()
        self.activation = activation


def test_lightning_builds_the_objects_in_cli_arguments():
    arguments = compat.as_cli_arguments(
        {"activation": {"class_path": "torch.nn.Tanh"}}, "tests.test_compat.Holder", "lightning.pytorch"
    )
    torch.save({"state_dict": {}, "hyper_parameters": arguments, "pytorch-lightning_version": L.__version__}, "a.ckpt")
    assert isinstance(Holder.load_from_checkpoint("a.ckpt").activation, nn.Tanh)


def test_a_built_trainer_takes_another_length():
    compat.set_length(trainer := L.Trainer(max_steps=1, **QUIET), 7, 3, 5)
    assert (trainer.max_steps, trainer.max_epochs, trainer.num_training_batches) == (7, 3, 5)


def test_a_trainer_searches_for_plugins_once(monkeypatch):
    with compat.known_plugins(LightningEnvironment):
        L.Trainer(**QUIET)
        monkeypatch.setattr(importlib.metadata, "distributions", lambda **_: pytest.fail("searched again"))
        L.Trainer(**QUIET)
    assert registry.entry_points is importlib.metadata.entry_points


def begun(module, **arguments):
    fit_loop.begin_fit(trainer := L.Trainer(**QUIET | arguments), module, data := m.Points())
    return trainer, data


def test_a_fit_pauses_goes_on_with_other_loaders_and_ends():
    trainer, data = begun(m.Classifier(), max_epochs=2)
    assert not fit_loop.advance_fit(trainer, lambda: trainer.global_step == 15)
    assert (fit_loop.is_within_epoch(trainer), fit_loop.place_in_data(trainer)) == (True, (1, 3, 15))
    fit_loop.detach_data(trainer)
    assert trainer.train_dataloader is None
    fit_loop.attach_data(trainer, data, 1)
    assert compat.whole_checkpoint(trainer)["global_step"] == 15
    assert fit_loop.advance_fit(trainer, lambda: False)
    assert (trainer.global_step, trainer.current_epoch) == (24, 2)


def test_counters_can_be_set_and_handed_to_another_trainer():
    (first, _), (second, _) = begun(m.Classifier(), max_epochs=9), begun(m.Classifier(), max_epochs=5)
    fit_loop.set_progress(first, 2, 30, 6, 30)
    fit_loop.hold_on_until(first, 40)
    fit_loop.set_counters(second, fit_loop.counters(first))
    assert (fit_loop.place_in_data(second), second.global_step) == ((2, 6, 30), 30)
    assert (second.max_epochs, second.min_steps) == (9, 40)


def test_a_compiled_module_is_seen_through():
    compiled = torch.compile(module := m.Classifier(), backend="eager")
    assert compat.within_compiled(compiled) is module
    assert not compat.is_compiled_code(module.training_step)
    assert compat.is_compiled_code(compat.unwrapped(compiled).training_step)


def test_the_hooks_of_tensors_modules_and_optimizers():
    layer = nn.Linear(1, 1)
    layer.weight.register_hook(abs)
    layer.register_forward_hook(print)
    assert compat.gradient_hooks(layer.weight) == [("register_hook", abs)]
    attributes, hooks = compat.attributes_and_hooks(layer)
    assert (attributes["in_features"], hooks) == (1, (print,))

    class Unbuilt(torch.optim.SGD):
        def step(self):
            pass

    assert not compat.runs_step_hooks(Unbuilt)
    compat.blank_optimizer(Unbuilt, with_step_hooks=True)
    assert compat.runs_step_hooks(Unbuilt)


def test_transfer_hooks_and_the_mode_of_several_loaders():
    module = m.Classifier()
    module.on_before_batch_transfer = lambda batch, _: batch + 1
    module.on_after_batch_transfer = lambda batch, _: batch * 3
    assert compat.transferred(module, torch.ones(())) == 6
    assert [compat.cycles_shorter(each) for each in ([[0]], CombinedLoader([[0]], "max_size"))] == [True, False]


def test_a_checkpoint_can_refuse_to_load_and_a_trainer_can_leave_its_logger_alone(tmp_path):
    arguments = compat.refusing({}, "the reason")
    torch.save({"hyper_parameters": arguments, "pytorch-lightning_version": L.__version__}, tmp_path / "a.ckpt")
    with pytest.raises(ValueError, match="the reason"):
        m.Classifier.load_from_checkpoint(tmp_path / "a.ckpt")
    logger = type("Private", (L.pytorch.loggers.logger.DummyLogger,), {"save_dir": property(pytest.fail)})()
    compat.without_profiler(trainer := L.Trainer(**QUIET | {"logger": logger}))
    assert trainer.validate(m.Classifier(), m.Points(), verbose=False)
