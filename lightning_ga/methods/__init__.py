"""The ways to get from one generation to the next, one file each."""

from lightning_ga.core.base_config import BaseConfig
from lightning_ga.methods.cnn.cgp_cnn import CGPCNN
from lightning_ga.methods.cnn.codeepneat import CoDeepNEAT
from lightning_ga.methods.programs.cooperative import Cooperative
from lightning_ga.methods.weights.sgd import SGD
from lightning_ga.methods.weights.strong import Strong
from lightning_ga.methods.weights.weight_ga import Recommended, WeightGA
from lightning_ga.methods.wiring.epnet import EPNet
from lightning_ga.methods.wiring.gnarl import GNARL
from lightning_ga.methods.wiring.maniezzo import Maniezzo
from lightning_ga.methods.wiring.neat import NEAT

__all__ = ["BY_NAME", "SGD", "Recommended", "Strong", "WeightGA"]

BY_NAME: dict[str, type[BaseConfig]] = {
    each.model_fields["name"].default: each
    for each in (Recommended, WeightGA, SGD, Strong, NEAT, GNARL, EPNet, Maniezzo, CGPCNN, CoDeepNEAT, Cooperative)
}
