"""The work of one individual in plain Lightning, written as Lightning's own tutorials would."""

import sys
import time

import lightning as L
import torch
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

from lightning_ga import zoo

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "enable_model_summary": False}


class TorchvisionMNIST(L.LightningDataModule):
    """A user's DataModule: PIL images, converted one by one."""

    def __init__(self, root: str):
        super().__init__()
        self.root = root

    def setup(self, stage):
        self.train_set = datasets.MNIST(self.root, train=True, transform=transforms.ToTensor())
        self.test_set = datasets.MNIST(self.root, train=False, transform=transforms.ToTensor())

    def train_dataloader(self):
        return DataLoader(self.train_set, batch_size=32, shuffle=True)

    def test_dataloader(self):
        return DataLoader(self.test_set, batch_size=250)


class ResNet18(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = models.resnet18(num_classes=10)
        self.net.conv1 = torch.nn.Conv2d(1, 64, 7, 2, 3, bias=False)

    def forward(self, images):
        return self.net(images)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def validation_step(self, batch):
        logits = self(batch[0])
        self.log("val_loss", torch.nn.functional.cross_entropy(logits, batch[1]))
        self.log("val_accuracy", (logits.argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


MODELS = {"mlp": zoo.MLP, "small": zoo.SmallLeNet, "lenet4": zoo.LeNet4, "resnet18": ResNet18}


def individual(model, data, phi, precision):
    """Train φ steps, then score the training and the test images. Returns the training error."""
    trainer = L.Trainer(max_steps=phi, limit_val_batches=0, devices=1, precision=precision, **QUIET)
    trainer.fit(model.train(), data.train_dataloader())
    scorer = L.Trainer(devices=1, precision=precision, **QUIET)
    train, _ = (
        scorer.validate(model, DataLoader(each, batch_size=250), verbose=False)
        for each in (data.train_set, data.test_set)
    )
    return 1 - train[0]["val_accuracy"]


def seconds_each(name, root, phi, precision, at_least=15):
    """The mean time of as many individuals as fill `at_least` seconds, after a warm-up."""
    data = TorchvisionMNIST(root)
    data.setup("fit")
    L.Trainer(max_steps=5, limit_val_batches=0, devices=1, **QUIET).fit(MODELS[name](), data.train_dataloader())
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < at_least:
        individual(MODELS[name](), data, phi, precision)
        count += 1
    return (time.perf_counter() - started) / count


if __name__ == "__main__":
    name, root, phi, precision = sys.argv[1:]
    print(seconds_each(name, root, int(phi), precision))
