"""The ways to get from one generation to the next, one file each."""

from lightning_ga.methods.sgd import SGD
from lightning_ga.methods.weight_ga import WeightGA

BY_NAME: dict[str, type[WeightGA | SGD]] = {"weight_ga": WeightGA, "sgd": SGD}
