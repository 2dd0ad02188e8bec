"""Puts a comparison's table and verdicts into MLflow, as one run beside those that it compares."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from lightning_ga.core.errors import RunError
from lightning_ga.core.secrets import redact
from lightning_ga.core.settings import Tracking
from lightning_ga.storage.comparison import ComparisonFolder
from lightning_ga.tracking.store import choose_experiment, choose_uri
from lightning_ga.tracking.tracker import start_mirror

_PATIENCE = 60.0


def log_comparison(folder: ComparisonFolder, tracking: Tracking, result: dict[str, Any]) -> str:
    """Returns the run's id. Logging again brings the same run up to date."""
    uri, experiment = choose_uri(tracking.uri), choose_experiment(tracking.experiment)
    mirror = start_mirror()
    with ThreadPoolExecutor(1) as thread:
        try:
            return str(
                thread.submit(mirror.call, "log_comparison", uri, experiment, folder.path, result).result(_PATIENCE)
            )
        except Exception as error:
            problem = redact(str(error).partition("\n")[0])[:200] or "no answer"
            raise RunError(f"MLflow did not take the comparison ({problem}).") from None
        finally:
            mirror.kill()
