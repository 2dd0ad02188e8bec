"""Six ordinary LightningModules with their data and genes. `text` and `bert` played no part in choosing defaults."""

from collections.abc import Callable
from dataclasses import dataclass

from torch.utils.data import DataLoader, TensorDataset

from tasks import data, modules


@dataclass(frozen=True)
class Task:
    module: type
    read: Callable
    batch_size: int
    epochs: int
    genes: dict
    """Each is also an argument of the module, by the last part of its name."""
    rates: tuple[float, float]
    """Four decades in which a good rate lies."""
    is_small: bool = True
    """Whether a step costs Python more than it costs the processor."""

    def loaders(self):
        train, val, test = (TensorDataset(*each) for each in self.read())
        return DataLoader(train, self.batch_size, shuffle=True), DataLoader(val, 250), DataLoader(test, 250)

    @property
    def steps(self):
        return self.epochs * len(self.loaders()[0])


_ADAMW = {
    "optimizer.lr": {"log": [1e-4, 1e-1]},
    "optimizer.weight_decay": {"log": [1e-4, 1]},
    "model.dropout": {"uniform": [0, 0.5]},
}
_NOISY = _ADAMW | {"model.noise": {"uniform": [0, 0.3]}}
_SGD = {
    "optimizer.lr": {"log": [1e-3, 1]},
    "optimizer.momentum": {"uniform": [0.5, 0.95]},
    "optimizer.weight_decay": {"log": [1e-6, 1e-2]},
}
_FINE_TUNING = _ADAMW | {"optimizer.lr": {"log": [1e-5, 1e-2]}, "model.smoothing": {"uniform": [0, 0.2]}}

TASKS = {
    "diamonds": Task(modules.Prices, data.diamonds, 50, 6, _NOISY, (1e-5, 1e-1)),
    "clothes": Task(modules.Clothes, data.small_clothes, 50, 40, _NOISY, (1e-5, 1e-1)),
    "signals": Task(modules.Signals, data.signals, 50, 30, _NOISY, (1e-5, 1e-1)),
    "lenet": Task(modules.LeNet, data.clothes, 32, 3, _SGD, (1e-4, 1), is_small=False),
    "text": Task(modules.Characters, data.characters, 32, 3, _ADAMW, (1e-5, 1e-1)),
    "bert": Task(modules.Topics, data.fortunes, 16, 3, _FINE_TUNING, (1e-6, 1e-2), is_small=False),
}
