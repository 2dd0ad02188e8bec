"""The ways to get from one generation to the next, one file each."""

from pkgutil import resolve_name

from lightning_ga.core.base_config import BaseConfig
from lightning_ga.methods.weights.recommended import Recommended
from lightning_ga.methods.weights.sgd import SGD
from lightning_ga.methods.weights.strong import Strong
from lightning_ga.methods.weights.weight_ga import WeightGA

__all__ = ["BY_NAME", "SGD", "Recommended", "Strong", "WeightGA"]

_PATHS = (
    "weights.recommended:Recommended",
    "weights.weight_ga:WeightGA",
    "weights.sgd:SGD",
    "weights.strong:Strong",
    "wiring.neat:NEAT",
    "wiring.gnarl:GNARL",
    "wiring.epnet:EPNet",
    "wiring.maniezzo:Maniezzo",
    "cnn.cgp_cnn:CGPCNN",
    "cnn.codeepneat:CoDeepNEAT",
    "programs.cooperative:Cooperative",
)
BY_NAME: dict[str, type[BaseConfig]] = {
    each.model_fields["name"].default: each for each in (resolve_name(f"{__name__}.{path}") for path in _PATHS)
}
