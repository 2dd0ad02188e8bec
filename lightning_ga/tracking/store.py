"""Which MLflow store to use, and the settings under which MLflow runs."""

import os
from pathlib import Path
from urllib.parse import quote, unquote

_SQLITE = "sqlite:///"

PRIVATE_ENVIRONMENT = {"MLFLOW_DISABLE_TELEMETRY": "true", "MLFLOW_MODEL_CATALOG_URI": ""}
"""Keeps MLflow from contacting its makers."""


def sqlite_path(uri: str) -> Path | None:
    """The database's file, or None if the store is of another kind."""
    return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0])).absolute() if uri.startswith(_SQLITE) else None


def sqlite_uri(path: Path) -> str:
    """The tracking URI of this database file."""
    return f"{_SQLITE}{quote(path.as_posix(), safe='/:')}"


def choose_uri(configured: str | None, earlier: str | None = None) -> str:
    """The config's URI, else the environment's, else the one that the run used before, else ./mlflow.db."""
    if earlier and (path := sqlite_path(earlier)) and not path.exists():
        earlier = None  # The project has moved.
    uri = configured or os.environ.get("MLFLOW_TRACKING_URI") or earlier or f"{_SQLITE}mlflow.db"
    path = sqlite_path(uri)
    return sqlite_uri(path) if path and "?" not in uri else uri


def choose_experiment(configured: str | None, earlier: str | None = None) -> str:
    """The config's experiment, or else the run's earlier one, the environment's, or ours."""
    return configured or earlier or os.environ.get("MLFLOW_EXPERIMENT_NAME") or "lightning-ga"
