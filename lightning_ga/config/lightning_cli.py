"""Reads a config written for LightningCLI as one of ours."""

from typing import Any

from lightning_ga.core.settings import OWNED_CALLBACKS, OWNED_TRAINER_KEYS

_ITS_KEYS = {"seed_everything", "model", "data", "trainer", "optimizer", "lr_scheduler", "ckpt_path", "weights_only"}
_SPEC_KEYS = {"class_path", "init_args", "dict_kwargs", "python_object"}


def adapt(config: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The config in our terms, and its trainer settings that were left out. Any other config stays as it is."""
    if isinstance(config.get("fit"), dict):
        config = config["fit"]
    elif not set(config) <= _ITS_KEYS and "seed_everything" not in config:
        return config, []
    config = {key: value for key, value in config.items() if key != "weights_only"}
    if type(seed := config.pop("seed_everything", None)) is int:
        config.setdefault("seed", seed)
    if path := config.pop("ckpt_path", None):
        config["start_from"] = path
    for key in ("model", "data"):
        # A script that fixes the class takes bare arguments. A later config then names the class.
        if isinstance(config.get(key), dict) and not _SPEC_KEYS & set(config[key]):
            config[key] = {"init_args": config[key]}
    trainer = config.get("trainer")
    if not isinstance(trainer, dict):
        return config, []
    overridden = [key for key, value in trainer.items() if key in OWNED_TRAINER_KEYS and value is not None]
    config["trainer"] = trainer = {key: value for key, value in trainer.items() if key not in OWNED_TRAINER_KEYS}
    if callbacks := trainer.get("callbacks"):
        named = [(_class_name(each), each) for each in (callbacks if isinstance(callbacks, list) else [callbacks])]
        trainer["callbacks"] = [each for name, each in named if name not in OWNED_CALLBACKS]
        overridden += [f"callbacks ({name})" for name, _ in named if name in OWNED_CALLBACKS]
    return config, overridden


def _class_name(spec: Any) -> str:
    return str(spec.get("class_path") if isinstance(spec, dict) else spec).rpartition(".")[2]
