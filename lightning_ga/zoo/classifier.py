"""The steps that all the zoo's classifiers share."""

from typing import Any

from lightning.pytorch import LightningModule
from torch import Tensor
from torch.nn import functional
from torchmetrics.functional.classification import multiclass_accuracy


class Classifier(LightningModule):
    """Trains by cross-entropy, and logs loss and accuracy on validation and test data."""

    def examples(self, batch: Any) -> tuple[Tensor, Tensor]:
        images, labels = batch
        return images, labels

    def training_step(self, batch: Any) -> Tensor:
        images, labels = self.examples(batch)
        return functional.cross_entropy(self(images), labels)

    def validation_step(self, batch: Any) -> None:
        self._evaluate("val", batch)

    def test_step(self, batch: Any) -> None:
        self._evaluate("test", batch)

    def _evaluate(self, split: str, batch: Any) -> None:
        images, labels = self.examples(batch)
        logits = self(images)
        accuracy = multiclass_accuracy(logits, labels, logits.shape[1], average="micro", validate_args=False)
        measures = {f"{split}_loss": functional.cross_entropy(logits, labels), f"{split}_accuracy": accuracy}
        self.log_dict(measures, batch_size=len(labels))
