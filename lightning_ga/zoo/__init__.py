"""The shipped modules and data sets. They are ordinary Lightning code, with no tie to the rest."""

from lightning_ga.zoo.block_graph import BlockGraph
from lightning_ga.zoo.cnn import CNN
from lightning_ga.zoo.data import MNIST, Digits, FashionMNIST
from lightning_ga.zoo.logic import XOR, Parity, Tomita
from lightning_ga.zoo.models import MLP, LeNet4, SmallLeNet
from lightning_ga.zoo.neuron_graph import NeuronGraph
from lightning_ga.zoo.program_chain import ProgramChain
from lightning_ga.zoo.table import Table

__all__ = [
    "CNN",
    "MLP",
    "MNIST",
    "XOR",
    "BlockGraph",
    "Digits",
    "FashionMNIST",
    "LeNet4",
    "NeuronGraph",
    "Parity",
    "ProgramChain",
    "SmallLeNet",
    "Table",
    "Tomita",
]
