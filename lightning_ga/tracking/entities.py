"""MLflow's stores, experiments, runs and values, made in the ways that it accepts."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from lightning_ga.tracking.store import sqlite_path, sqlite_uri

_UID_TAG = "lightning_ga.run"
NOTE_TAG = "mlflow.note.content"
LONGEST_VALUE = 6000


def create_store(uri: str) -> None:
    """Create a missing SQLite store. MLflow leaves it broken if two processes do so at once, or one is killed."""
    database = sqlite_path(uri)
    if database is None or database.exists():
        return
    with filelock.FileLock(f"{database}.lock"):
        if not database.exists():
            draft = database.with_name(f"{database.name}.draft")
            for each in (draft, Path(f"{draft}-journal")):
                each.unlink(missing_ok=True)
            SqlAlchemyStore(sqlite_uri(draft), "./mlruns").engine.dispose()
            draft.replace(database)


def experiment_id(client: MlflowClient, name: str) -> str:
    """The id of the experiment with this name, which is made if the store lacks it."""
    found = client.get_experiment_by_name(name)
    if found is None:
        try:
            # The tag tells the UI that these are training runs and not GenAI traces.
            return client.create_experiment(name, tags={"mlflow.experimentKind": "custom_model_development"})
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            return experiment_id(client, name)
    if found.lifecycle_stage == "deleted":  # It takes no runs, yet holds on to its name.
        base, number = re.fullmatch(r"(.*?)(?: \((\d+)\))?", name).groups()  # type: ignore[union-attr]
        return experiment_id(client, f"{base} ({int(number or 1) + 1})")
    return str(found.experiment_id)


def own_run(client: MlflowClient, experiment: str, uid: str, path: Path, name: str, started: int | None = None) -> Run:
    """The MLflow run of the folder with this `uid`, which is made if the store lacks it."""
    found = client.search_runs([experiment], f"tags.`{_UID_TAG}` = '{uid}'", ViewType.ACTIVE_ONLY)
    tags = {_UID_TAG: uid, "lightning_ga.folder": str(path), "mlflow.source.name": "lightning-ga"}
    return found[-1] if found else client.create_run(experiment, started, tags, name)


def as_key(name: str) -> str:
    """MLflow refuses other characters, and keys that look like a path out of a folder."""
    parts = re.sub(r"[^\w\-./ ]", "_", name).split("/")
    return "/".join(part.strip(".") or "_" for part in parts)[:250]


def as_metrics(values: Mapping[str, Any], timestamp: int, step: int) -> list[Metric]:
    """The values as MLflow's metrics, without those that are None."""
    return [Metric(as_key(key), value, timestamp, step) for key, value in values.items() if value is not None]


def as_params(values: Mapping[str, Any]) -> list[Param]:
    """The values as MLflow's parameters: text, cut to the length that it accepts."""
    texts = {
        as_key(key): value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in values.items()
    }
    return [Param(key, text[:LONGEST_VALUE]) for key, text in texts.items()]
