"""The descriptions on MLflow's run pages, whose links lead from a run to its individuals and up their lineage."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from lightning_ga.core.records import Record

RUN_COLUMNS = ("fitness", "train_error", "test_error", "phi", "generations", "steps", "seconds")
_INDIVIDUAL_COLUMNS = ("generation", "last_generation", "fitness", "train_error", "test_error", "phi")
_GENERATIONS_LINKED = 8  # MLflow cuts a description off at 8,000 characters.


def table_link(experiment: str, metrics: Sequence[str], params: Sequence[str] = (), **query: str) -> str:
    columns = [*(f"metrics.`{each}`" for each in metrics), *(f"params.`{each}`" for each in params)]
    query = {**query, "selectedColumns": ",".join(columns), "workflowType": "machine_learning"}
    return f"#/experiments/{experiment}/runs?{urlencode(query, quote_via=quote)}"


@dataclass(frozen=True)
class Pages:
    experiment: str
    run: str
    name: str
    nursery: str
    """The experiment that holds the individuals."""
    individuals: Mapping[int, str]
    """Each individual's MLflow run id."""

    def of_run(self, best: int, generations: int) -> str:
        latest = range(max(0, generations - _GENERATIONS_LINKED), generations)
        living = "metrics.generation <= {0} and metrics.last_generation >= {0}"
        return (
            f"**{self._table('All individuals')}** · best: {self._individual(best)} · population of generation "
            + " ".join(self._table(str(each), living.format(each)) for each in latest)
        )

    def of_individual(self, record: Record) -> str:
        parents = [self._individual(each) for each in (record.parent_a, record.parent_b) if each is not None]
        origin = f"Child of {' and '.join(parents)}" if parents else "Founder"
        name = re.sub(r"([^\w ])", r"\\\1", self.name)
        run = f"[{name}](#/experiments/{self.experiment}/runs/{self.run})"
        return f"{origin} in run {run} · {self._table('all individuals')}"

    def _individual(self, id: int) -> str:
        return f"[individual {id}](#/experiments/{self.nursery}/runs/{self.individuals.get(id)})"

    def _table(self, text: str, condition: str = "") -> str:
        search = " and ".join(filter(None, (f"tags.mlflow.parentRunId = '{self.run}'", condition)))
        params = ("parent_a", "parent_b", "operators", "mutated")
        return f"[{text}]({table_link(self.nursery, _INDIVIDUAL_COLUMNS, params, searchFilter=search)})"
