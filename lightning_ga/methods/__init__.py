"""The ways to get from one generation to the next, one file each."""

from lightning_ga.core.section import Section
from lightning_ga.methods.cgp_cnn import CGPCNN
from lightning_ga.methods.codeepneat import CoDeepNEAT
from lightning_ga.methods.cooperative import Cooperative
from lightning_ga.methods.epnet import EPNet
from lightning_ga.methods.gnarl import GNARL
from lightning_ga.methods.maniezzo import Maniezzo
from lightning_ga.methods.neat import NEAT
from lightning_ga.methods.sgd import SGD
from lightning_ga.methods.strong import Strong
from lightning_ga.methods.weight_ga import Recommended, WeightGA

__all__ = ["BY_NAME", "SGD", "Recommended", "Strong", "WeightGA"]

BY_NAME: dict[str, type[Section]] = {
    each.model_fields["name"].default: each
    for each in (Recommended, WeightGA, SGD, Strong, NEAT, GNARL, EPNet, Maniezzo, CGPCNN, CoDeepNEAT, Cooperative)
}
