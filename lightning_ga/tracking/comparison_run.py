"""A comparison as an MLflow run. This runs in the mirror's process."""

import time
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import RunTag

from lightning_ga.storage.comparison import ComparisonFolder
from lightning_ga.tracking.entities import (
    LONGEST_VALUE,
    NOTE_TAG,
    as_key,
    as_metrics,
    create_store,
    experiment_id,
    own_run,
)
from lightning_ga.tracking.pages import escaped


def write_comparison(uri: str, experiment: str, path: Path, result: dict[str, Any]) -> str:
    """Log the summary, verdicts and files of the comparison at `path`. Returns the MLflow run's id."""
    create_store(uri)
    client = MlflowClient(uri)
    folder = ComparisonFolder(path)
    run = own_run(client, experiment_id(client, experiment), folder.plan()["uid"], path, path.name)
    figures = {
        f"{row['config']}/{key}": value
        for row in result["summary"]
        for key, value in row.items()
        if type(value) in (int, float)
    }
    lines = [result["terms"], *(each["text"] for each in result["verdicts"]), *result["cautions"]]
    note = RunTag(NOTE_TAG, "\n\n".join(map(escaped, lines))[:LONGEST_VALUE])
    news = {key: value for key, value in figures.items() if run.data.metrics.get(as_key(key)) != value}
    client.log_batch(run.info.run_id, as_metrics(news, int(time.time() * 1000), len(result["runs"])), tags=[note])
    for each in (folder.runs_table, folder.summary_table, folder.report):
        client.log_artifact(run.info.run_id, str(each))
    client.set_terminated(run.info.run_id)
    return str(run.info.run_id)
