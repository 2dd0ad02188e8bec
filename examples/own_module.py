"""Evolves an ordinary LightningModule from Python: a regressor for scikit-learn's diabetes data."""

import lightning as L
import torch
from sklearn.datasets import load_diabetes
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import lightning_ga


class Regressor(L.LightningModule):
    def __init__(self, width: int = 32, lr: float = 0.003):
        super().__init__()
        self.save_hyperparameters()
        self.net = nn.Sequential(nn.BatchNorm1d(10), nn.Linear(10, width), nn.ReLU(), nn.Linear(width, 1))

    def forward(self, features):
        return self.net(features).squeeze(1)

    def training_step(self, batch):
        return nn.functional.mse_loss(self(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), self.hparams.lr)


class Diabetes(L.LightningDataModule):
    def setup(self, stage):
        features, progress = (torch.tensor(each, dtype=torch.float32) for each in load_diabetes(return_X_y=True))
        whole = TensorDataset(features, progress / 100)
        self.train, self.val, self.test = random_split(whole, [0.6, 0.2, 0.2], torch.Generator().manual_seed(0))

    def train_dataloader(self):
        return DataLoader(self.train, 32, shuffle=True, drop_last=True)

    def val_dataloader(self):
        return DataLoader(self.val, 128)

    def test_dataloader(self):
        return DataLoader(self.test, 128)


if __name__ == "__main__":  # Only so that own_module.yaml can import the classes; workers need no guard.
    run = lightning_ga.evolve(Regressor, Diabetes(), method={"phi": 40}, stop={"generations": 4})
    print(run.individuals[["id", "parent_a", "parent_b", "fitness", "test/val_loss"]].tail())
    print(Regressor.load_from_checkpoint(run.best_checkpoint))
