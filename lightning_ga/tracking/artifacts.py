"""The files that go to MLflow: copies without credentials, where the originals hold any."""

import json
from pathlib import Path
from typing import Any

import torch

from lightning_ga.core.records import ATTRIBUTES_KEY
from lightning_ga.core.secrets import redact
from lightning_ga.storage.checkpoint import save_tensors
from lightning_ga.storage.folder import RunFolder


def gather(folder: RunFolder, settings: dict[str, Any], scratch: Path) -> list[Path]:
    """`settings` must be free of credentials. Copies are made in `scratch`."""
    config = scratch / "config.json"
    config.write_text(json.dumps(settings, indent=2), encoding="utf-8")
    files = [config, folder.individuals, folder.schedule, folder.report]
    if folder.best.exists():
        checkpoint = torch.load(folder.best, weights_only=True, mmap=True)
        arguments = checkpoint.get("hyper_parameters", {})
        # A module's attributes may hold a credential under any name.
        if repr(hidden := redact(arguments)) == repr(arguments) and ATTRIBUTES_KEY not in checkpoint:
            files.append(folder.best)
        else:
            files.append(scratch / folder.best.name)
            checkpoint.pop(ATTRIBUTES_KEY, None)
            save_tensors(files[-1], {**checkpoint, "hyper_parameters": hidden})
    return [each for each in files if each.exists()]
