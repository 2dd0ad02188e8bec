"""Modules as a user would write them. The defaults are common settings, and not tuned ones."""

import lightning as L
import torch
from torch import nn
from torch.nn import functional

from tasks.data import BERT, TOPICS


class Base(L.LightningModule):
    def __init__(self, lr=1e-3, weight_decay=1e-2, dropout=0.1, noise=0.0, smoothing=0.0, schedule=None):
        super().__init__()
        self.save_hyperparameters()
        self.net = self.build(dropout)

    def forward(self, inputs):
        if self.training and self.hparams.noise:
            inputs = inputs + self.hparams.noise * torch.randn_like(inputs)
        return self.net(inputs)

    def loss(self, batch):
        smoothing = self.hparams.smoothing if self.training else 0.0
        return functional.cross_entropy(self(batch[0]), batch[1], label_smoothing=smoothing)

    def training_step(self, batch, batch_idx):
        loss = self.loss(batch)
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.loss(batch))

    def test_step(self, batch, batch_idx):
        self.log("test_loss", self.loss(batch))

    def optimizer(self):
        trained = [each for each in self.parameters() if each.requires_grad]
        return torch.optim.AdamW(trained, self.hparams.lr, weight_decay=self.hparams.weight_decay)

    def configure_optimizers(self):
        optimizer = self.optimizer()
        if not self.hparams.schedule:
            return optimizer
        steps = self.trainer.estimated_stepping_batches
        if self.hparams.schedule == "cosine":
            scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        else:
            scheduler = torch.optim.lr_scheduler.LambdaLR(
                optimizer, lambda step: max(0, min(10 * (step + 1) / steps, (1 - step / steps) / 0.9))
            )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def _mlp(inputs, hidden, outputs, dropout):
    return nn.Sequential(
        *(nn.Linear(inputs, hidden), nn.GELU(), nn.Dropout(dropout)),
        *(nn.Linear(hidden, hidden), nn.GELU(), nn.Dropout(dropout)),
        nn.Linear(hidden, outputs),
    )


class Prices(Base):
    def build(self, dropout):
        return _mlp(26, 108, 1, dropout)

    def loss(self, batch):
        return functional.mse_loss(self(batch[0]), batch[1])


class Clothes(Base):
    def build(self, dropout):
        return _mlp(196, 96, 10, dropout)


class Signals(Base):
    def __init__(self, lr=3e-3, weight_decay=1e-2, dropout=0.1, noise=0.0, schedule="cosine"):
        super().__init__(lr, weight_decay, dropout, noise, schedule=schedule)

    def build(self, dropout):
        return nn.Sequential(
            *(nn.Conv1d(1, 24, 5, 2, 1), nn.ReLU(), nn.Conv1d(24, 24, 3, 2, 1), nn.ReLU()),
            *(nn.Conv1d(24, 24, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Dropout(dropout), nn.Linear(120, 10)),
        )


class LeNet(Base):
    def __init__(self, lr=1e-2, momentum=0.9, weight_decay=1e-4, schedule=None):
        super().__init__(lr, weight_decay, 0.0, schedule=schedule)

    def build(self, dropout):
        return nn.Sequential(
            *(nn.Conv2d(1, 4, 5, padding=2), nn.MaxPool2d(2), nn.ReLU(), nn.Conv2d(4, 16, 5), nn.MaxPool2d(2)),
            *(nn.ReLU(), nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 10)),
        )

    def optimizer(self):
        settings = self.hparams
        return torch.optim.SGD(self.parameters(), settings.lr, settings.momentum, weight_decay=settings.weight_decay)


class _LastState(nn.GRU):
    def forward(self, inputs):
        return super().forward(inputs)[1][0]


class Characters(Base):
    def build(self, dropout):
        return nn.Sequential(
            nn.Embedding(128, 16), _LastState(16, 48, batch_first=True), nn.Dropout(dropout), nn.Linear(48, 128)
        )


class Topics(Base):
    """A pretrained BERT of two layers, whose word embeddings stay frozen."""

    def __init__(self, lr=2e-4, weight_decay=1e-2, dropout=0.1, smoothing=0.0, schedule="warm-up"):
        super().__init__(lr, weight_decay, dropout, smoothing=smoothing, schedule=schedule)

    def build(self, dropout):
        from transformers import BertForSequenceClassification, logging

        logging.set_verbosity_error()
        logging.disable_progress_bar()
        net = BertForSequenceClassification.from_pretrained(BERT, num_labels=len(TOPICS), hidden_dropout_prob=dropout)
        net.bert.embeddings.word_embeddings.requires_grad_(False)
        return net.train()

    def forward(self, tokens):
        return self.net(tokens, attention_mask=tokens != 0).logits
