"""The shipped modules and data sets. They are ordinary Lightning code, with no tie to the rest."""

from lightning_ga.zoo.data import MNIST, Digits, FashionMNIST
from lightning_ga.zoo.models import MLP, LeNet4, SmallLeNet

__all__ = ["MLP", "MNIST", "Digits", "FashionMNIST", "LeNet4", "SmallLeNet"]
