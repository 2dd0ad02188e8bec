"""Modules and data as users write them, with no knowledge of lightning-ga."""

import random

import lightning as L
import numpy as np
import pytorch_lightning as legacy
import torch
from lightning.pytorch.cli import OptimizerCallable
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset


def examples(count, seed):
    """16 features, and one of 3 classes that depends on them."""
    x = torch.randn(count, 16, generator=torch.Generator().manual_seed(seed))
    return x, x[:, :3].argmax(1)


class Points(L.LightningDataModule):
    def setup(self, stage):
        self.sets = [self.wrap(*examples(count, seed)) for seed, count in enumerate((192, 70, 50))]

    def wrap(self, x, y):
        return TensorDataset(x, y)

    def train_dataloader(self):
        return DataLoader(self.sets[0], 16, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.sets[1], 32)

    def test_dataloader(self):
        return DataLoader(self.sets[2], 32)


class DictPoints(Points):
    def wrap(self, x, y):
        return [{"features": a, "label": b} for a, b in zip(x, y, strict=True)]


class Text(Points):
    """Sequences that count upwards, modulo 12."""

    def wrap(self, x, y):
        return [{"tokens": (each + torch.arange(7)) % 12} for each in x[:, :12].argmax(1)]


class Rows(IterableDataset):
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __iter__(self):
        return zip(self.x, self.y, strict=True)


class StreamedPoints(Points):
    def wrap(self, x, y):
        return Rows(x, y)

    def train_dataloader(self):
        return DataLoader(self.sets[0], 16)


class Noisy(Dataset):
    """Random augmentation, drawn from all three global generators."""

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.y)

    def __getitem__(self, index):
        return self.x[index] + 0.1 * (torch.randn(16) + random.random() + np.random.rand()), self.y[index]


class NoisyPoints(Points):
    def __init__(self, num_workers: int = 0):
        super().__init__()
        self.num_workers = num_workers

    def train_dataloader(self):
        return DataLoader(Noisy(*self.sets[0].tensors), 16, shuffle=True, num_workers=self.num_workers)


class Classifier(L.LightningModule):
    def __init__(self, lr: float = 0.02):
        super().__init__()
        self.lr = lr
        self.build()

    def build(self):
        self.net = nn.Sequential(nn.Linear(16, 12), nn.ReLU(), nn.Linear(12, 3))

    def forward(self, x):
        return self.net(x)

    def loss(self, batch):
        return F.cross_entropy(self(batch[0]), batch[1])

    def training_step(self, batch, batch_idx):
        return self.loss(batch)

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch))

    def configure_optimizers(self):
        return torch.optim.Adam([each for each in self.parameters() if each.requires_grad], self.lr)


class ConvNet(Classifier):
    """Grouped convolution, a norm behind a functional ReLU, dropout, and a `view` that channels-last breaks."""

    def build(self):
        self.conv1, self.norm1 = nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.conv2, self.norm2 = nn.Conv2d(4, 6, 3, padding=1, groups=2), nn.BatchNorm2d(6)
        self.dropout, self.head = nn.Dropout(0.1), nn.Linear(96, 3)

    def forward(self, x):
        x = F.relu(self.norm1(self.conv1(x.view(-1, 1, 4, 4))))
        x = self.norm2(F.relu(self.conv2(x)))
        return self.head(self.dropout(x.view(len(x), -1)))


class Autoencoder(Classifier):
    def build(self):
        self.encoder = nn.Sequential(
            nn.Unflatten(1, (2, 2, 2, 2)), nn.Conv3d(2, 4, 1), nn.GroupNorm(2, 4), nn.Flatten(2), nn.Conv1d(4, 4, 1)
        )
        self.decoder = nn.ConvTranspose1d(4, 2, 1, groups=2)

    def forward(self, x):
        return self.encoder(x).flatten(1)

    def loss(self, batch):
        return F.mse_loss(self.decoder(self.encoder(batch[0])).flatten(1), batch[0])


class TiedLanguageModel(Classifier):
    def build(self):
        self.embedding, self.lstm, self.head = nn.Embedding(12, 8), nn.LSTM(8, 8, batch_first=True), nn.Linear(8, 12)
        self.head.weight = self.embedding.weight

    def forward(self, tokens):
        return self.head(self.lstm(self.embedding(tokens))[0])

    def loss(self, batch):
        return F.cross_entropy(self(batch["tokens"][:, :-1]).transpose(1, 2), batch["tokens"][:, 1:])


class Recurrent(Classifier):
    def build(self):
        self.gru = nn.GRU(8, 6, num_layers=2, bidirectional=True, batch_first=True)
        self.rnn, self.head = nn.RNN(12, 6, batch_first=True), nn.Linear(6, 3)

    def forward(self, x):
        return self.head(self.rnn(self.gru(x.view(-1, 2, 8))[0])[0][:, 0])

    def validation_step(self, batch, batch_idx):
        self.log("val_acc", (self(batch[0]).argmax(1) == batch[1]).float().mean())

    def test_step(self, batch, batch_idx):
        self.log("test_loss", self.loss(batch))


class Attention(Classifier):
    def build(self):
        self.position, self.temperature = nn.Parameter(torch.randn(1, 2, 8) / 10), nn.Parameter(torch.tensor(1.0))
        self.block, self.head = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), nn.Linear(8, 3)

    def forward(self, features):
        return self.head(self.block(features.view(-1, 2, 8) + self.position)[:, 0]) / self.temperature

    def loss(self, batch):
        return F.cross_entropy(self(batch["features"]), batch["label"])


class ParametrizedRegressor(Classifier):
    def build(self):
        first, second = parametrizations.weight_norm(nn.Linear(16, 8)), parametrizations.spectral_norm(nn.Linear(8, 8))
        self.net = nn.Sequential(first, nn.Tanh(), second, nn.Linear(8, 1))

    def loss(self, batch):
        return F.mse_loss(self(batch[0]).flatten(), batch[0][:, :2].sum(1))


class FrozenBackbone(Classifier):
    def build(self):
        self.backbone = nn.Sequential(nn.Linear(16, 16), nn.BatchNorm1d(16)).requires_grad_(False).eval()
        self.head = nn.Sequential(nn.Linear(16, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))
        self.register_buffer("scale", torch.rand(16) + 1)

    def forward(self, x):
        return self.head(self.backbone(x * self.scale))


class TwoOptimizers(Classifier):
    automatic_optimization = False

    def training_step(self, batch, batch_idx):
        for optimizer in self.optimizers():
            optimizer.zero_grad()
            self.manual_backward(self.loss(batch))
            optimizer.step()

    def configure_optimizers(self):
        return [torch.optim.Adam(self.net[index].parameters(), self.lr) for index in (0, 2)]


class RawOptimizer(Classifier):
    automatic_optimization = False

    def training_step(self, batch, batch_idx):
        optimizer = self.optimizers(use_pl_optimizer=False)
        optimizer.zero_grad()
        self.loss(batch).backward()
        optimizer.step()


class BuiltInSetup(Classifier):
    def build(self):
        pass

    def setup(self, stage):
        if stage == "fit":
            Classifier.build(self)

    def on_load_checkpoint(self, checkpoint):
        Classifier.build(self)  # Lightning calls no `setup` when it loads a checkpoint.


class BuiltInConfigureModel(Classifier):
    def build(self):
        pass

    def configure_model(self):
        if not hasattr(self, "net"):
            Classifier.build(self)


class Lazy(Classifier):
    def build(self):
        self.net = nn.Sequential(nn.LazyLinear(12), nn.LazyBatchNorm1d(), nn.ReLU(), nn.LazyLinear(3))


class InitialisedAtFitStart(Classifier):
    def on_fit_start(self):
        self.class_weights = torch.ones(3, device=self.device)
        nn.init.normal_(self.net[2].weight, std=0.1)

    def loss(self, batch):
        return F.cross_entropy(self(batch[0]), batch[1], getattr(self, "class_weights", None))


class OneCycle(Classifier):
    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=steps, pct_start=0.5)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


class Plateau(Classifier):
    def training_step(self, batch, batch_idx):
        self.logger.experiment.add_histogram("weights", self.net[0].weight)
        return {"loss": self.loss(batch)}

    def configure_optimizers(self):
        optimizer = super().configure_optimizers()
        schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer)
        return {"optimizer": optimizer, "lr_scheduler": schedule, "monitor": "val_loss"}


class OwnLoaders(Classifier):
    def train_dataloader(self):
        return DataLoader(TensorDataset(*examples(192, 0)), 16)

    def val_dataloader(self):
        return DataLoader(TensorDataset(*examples(70, 1)), 32)


class LegacyPackage(legacy.LightningModule):
    """Derives from `pytorch_lightning`, whose classes `lightning` does not accept."""

    def __init__(self):
        super().__init__()
        self.lr = 0.02
        Classifier.build(self)

    forward, loss, configure_optimizers = Classifier.forward, Classifier.loss, Classifier.configure_optimizers
    training_step, validation_step = Classifier.training_step, Classifier.validation_step
    train_dataloader, val_dataloader = OwnLoaders.train_dataloader, OwnLoaders.val_dataloader


class Injected(Classifier):
    def __init__(self, net: nn.Module, optimizer: OptimizerCallable = torch.optim.SGD):
        L.LightningModule.__init__(self)
        self.net, self.optimizer = net, optimizer

    def configure_optimizers(self):
        return self.optimizer(self.parameters())


class Faulty(Classifier):
    """Raises in its third step, so the two trial steps pass."""

    def training_step(self, batch, batch_idx):
        if batch_idx == 2:
            raise KeyError("the user's own mistake")
        return self.loss(batch)


class Gained(Classifier):
    """Its argument changes the function, and no shape."""

    def __init__(self, gain: float = 1.0, width: int = 12):
        self.width = width
        super().__init__()
        self.gain = gain

    def build(self):
        self.net = nn.Sequential(nn.Linear(16, self.width), nn.ReLU(), nn.Linear(self.width, 3))

    def forward(self, x):
        return self.gain * self.net(x)


class Blurred(Points):
    def __init__(self, noise: float = 0.0, count: int = 192):
        super().__init__()
        self.noise, self.count = noise, count

    def train_dataloader(self):
        x, y = (each[: self.count] for each in self.sets[0].tensors)
        return DataLoader(TensorDataset(x + self.noise * x.roll(1, 0), y), 16, shuffle=True)
