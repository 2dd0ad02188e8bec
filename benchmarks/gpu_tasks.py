"""Modules and data for the GPU benchmark, written as a user would."""

import lightning as L
import torch
from PIL import Image
from torch import nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from lightning_ga import zoo


class Classifier(L.LightningModule):
    def training_step(self, batch, batch_idx):
        loss = functional.cross_entropy(self(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        logits = self(batch[0])
        self.log("val_loss", functional.cross_entropy(logits, batch[1]))
        self.log("val_accuracy", (logits.argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 1e-3)


class MLP(Classifier):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 10))

    def forward(self, images):
        return self.net(images.flatten(1))


class GRU(Classifier):
    """Reads an image row by row."""

    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(28, 64, batch_first=True), nn.Linear(64, 10)

    def forward(self, images):
        return self.head(self.gru(images[:, 0])[0][:, -1])


class Transformer(Classifier):
    """Two encoder layers with dropout. An image's rows are its tokens."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Linear(28, 64), nn.Linear(64, 10)
        self.positions = nn.Parameter(0.02 * torch.randn(28, 64))
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(64, 4, 128, batch_first=True), 2)

    def forward(self, images):
        return self.head(self.encoder(self.embedding(images[:, 0]) + self.positions).mean(1))


class _Converted(Dataset):
    def __init__(self, images, labels):
        self.images, self.labels, self.transform = (
            (256 * images[:, 0]).byte().numpy(),
            labels.tolist(),
            transforms.ToTensor(),
        )

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.transform(Image.fromarray(self.images[index])), self.labels[index]


class Pictures(L.LightningDataModule):
    """MNIST as torchvision gives it: PIL images, converted one by one, with no loader workers."""

    def setup(self, stage):
        (images, labels), test = zoo.MNIST().read()
        self.train_set, self.val_set = (
            _Converted(images[:54_000], labels[:54_000]),
            _Converted(images[54_000:], labels[54_000:]),
        )
        self.test_set = _Converted(*test)

    def train_dataloader(self):
        return DataLoader(self.train_set, 32, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.val_set, 250)

    def test_dataloader(self):
        return DataLoader(self.test_set, 250)
