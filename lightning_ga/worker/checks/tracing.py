"""Watches forward passes: which layer feeds which, and how large activations are."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor, nn
from torch.jit import ScriptModule

from lightning_ga.compat import ConvBase
from lightning_ga.worker.checks.units import is_norm

# Autograd nodes whose output channel depends on that input channel alone.
_KEEPS_CHANNELS = re.compile(
    r"(Relu|LeakyRelu|Gelu|Silu|Mish|Elu|Tanh|Sigmoid|Hard\w+|Softplus|ToCopy|Clone|NativeDropout|\w*Pool\w*)Backward"
)
_MIXING = (ConvBase, nn.Linear, nn.Embedding)


def mixing_layers(root: nn.Module) -> dict[nn.Module, str]:
    """The layers that mix their input channels, and their names."""
    return {module: name for name, module in root.named_modules() if isinstance(module, _MIXING)}


def _channel_axis(module: nn.Module, tensor: Tensor) -> int:
    last = isinstance(module, nn.Linear | nn.Embedding | nn.LayerNorm | nn.RMSNorm)
    return tensor.dim() - len(getattr(module, "normalized_shape", [0])) if last else 1


@contextmanager
def trace_feeders(root: nn.Module) -> Iterator[dict[str, str | None]]:
    """Yield a mapping that forward passes fill: each norm's name to its feeder's, or None if it has no one feeder."""
    feeders: dict[str, str | None] = {}
    produced: dict[Any, tuple[str, int]] = {}
    names = {module: name for name, module in root.named_modules()}

    def note_output(module: nn.Module, _: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.grad_fn is not None:
            produced[output.grad_fn] = names[module], _channel_axis(module, output)

    def note_input(module: nn.Module, inputs: Any) -> None:
        if not (inputs and isinstance(inputs[0], Tensor) and inputs[0].grad_fn is not None):
            return
        node: Any = inputs[0].grad_fn
        while node is not None and node not in produced and _KEEPS_CHANNELS.match(node.name()):
            node = node.next_functions[0][0]
        source, axis = produced.get(node, (None, None))
        feeder = source if axis == _channel_axis(module, inputs[0]) else None
        if feeders.setdefault(names[module], feeder) != feeder:
            feeders[names[module]] = None

    with ExitStack() as hooks:
        for module in names:
            if isinstance(module, _MIXING):
                hooks.enter_context(module.register_forward_hook(note_output))
            elif is_norm(module):
                hooks.enter_context(module.register_forward_pre_hook(note_input))
        yield feeders


@contextmanager
def trace_readers(root: nn.Module) -> Iterator[dict[str, list[str]]]:
    """Yield a mapping that forward passes fill: for each dense or convolutional layer, the next ones on its paths."""
    readers: dict[str, list[str]] = {}
    produced: dict[Any, str] = {}
    names = mixing_layers(root)

    def note(module: nn.Module, inputs: Any, output: Tensor) -> None:
        ahead, seen = [getattr(each, "grad_fn", None) for each in inputs[:1]], set()
        while ahead:
            if (node := ahead.pop()) is None or node in seen:
                continue
            seen.add(node)
            if node not in produced:
                ahead += [each for each, _ in node.next_functions]
            elif names[module] not in readers.setdefault(produced[node], []):
                readers[produced[node]].append(names[module])
        produced[output.grad_fn] = names[module]

    with ExitStack() as hooks:
        for module in names:
            hooks.enter_context(module.register_forward_hook(note))
        yield readers


@contextmanager
def trace_sizes(root: nn.Module) -> Iterator[list[int]]:
    """Yield a list that forward passes fill with the bytes of every tensor that enters or leaves a layer."""
    sizes: list[int] = []

    def note(_: nn.Module, inputs: Any, output: Any) -> None:
        tensors = (*inputs, *(output if isinstance(output, tuple) else [output]))
        sizes.extend(each.numel() * each.element_size() for each in tensors if isinstance(each, Tensor))

    with ExitStack() as hooks:
        for module in root.modules():
            if not isinstance(module, ScriptModule):  # These take no hooks.
                hooks.enter_context(module.register_forward_hook(note))
        yield sizes
