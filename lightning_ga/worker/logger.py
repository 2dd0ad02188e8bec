"""The logger that a module finds as `self.logger`."""

from pathlib import Path
from typing import Any

import platformdirs


def folder_logger(pl: Any, folder: str | None) -> Any:
    """A logger of the package `pl` that takes every call and keeps nothing, with a folder for each `individual`."""
    root = Path(folder) if folder else platformdirs.user_cache_path("lightning-ga") / "logs"

    class FolderLogger(pl.loggers.logger.DummyLogger):  # type: ignore[misc]
        individual: int | str = "check"

        @property
        def log_dir(self) -> str:
            """Made only when it is asked for."""
            (path := root / str(self.individual)).mkdir(parents=True, exist_ok=True)
            return str(path)

        save_dir = root_dir = log_dir

        def __deepcopy__(self, memo: Any) -> Any:
            return self

    return FolderLogger()
