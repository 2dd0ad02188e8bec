import json
import subprocess
from pathlib import Path

import pytest
import torch
from mlflow import MlflowClient

import lightning_ga
from tests import modules as m
from tests.support import COMMAND, evolve, write_config
from tests.tracking.stores import all_runs, assert_mirrored, local_client

ON = {"enabled": True}


def test_mlflow_has_the_config_the_curves_the_lineage_and_the_model(tmp_path, monkeypatch):
    (odd := tmp_path / "50% of #1 é?").mkdir()
    monkeypatch.chdir(odd)
    method = {"population": 5, "elite": 2, "mutation_rate": 0.6}
    evolve(method=method, tracking=ON, stop={"steps": 50}, out="run")
    run = lightning_ga.resume("run", stop={"steps": None, "generations": 4}, progress=False)
    assert Path("mlflow.db").exists()
    client = MlflowClient(json.loads(Path("run/run.json").read_text())["tracking_uri"])
    parent, children = assert_mirrored(client, "run")

    assert parent.data.params["method.population"] == "5"
    assert parent.data.tags["resumed.stop.generations"] == "4"
    assert parent.data.metrics["test_error"] == run.result["best"]["test_error"]
    measures = ("fitness", "train_error", "test_error", "phi")
    assert {f"{which}/{what}" for which in ("best", "mean", "worst") for what in measures} <= set(parent.data.metrics)
    saved = client.download_artifacts(parent.info.run_id, "best.ckpt", tmp_path)
    assert Path(saved).read_bytes() == run.best_checkpoint.read_bytes()

    for row in run.individuals.itertuples():
        child = children[row.id]
        logged = {key: getattr(row, key) for key in ("parent_a", "parent_b", "operators", "cuts", "mutated", "status")}
        assert child.data.params == {
            key: str(value) for key, value in logged.items() if str(value) not in ("nan", "<NA>")
        }
        lived = [each.generation for each in run.generations.itertuples() if row.id in each.members]
        assert sorted(each.step for each in client.get_metric_history(child.info.run_id, "rank")) == lived
        assert child.info.experiment_id != parent.info.experiment_id


def test_two_first_runs_share_a_new_store():
    write_config(tracking=ON)
    drivers = [subprocess.Popen([*COMMAND, "fit", "--config", "run.yaml", "--out", out]) for out in "ab"]
    assert [each.wait(300) for each in drivers] == [0, 0]
    for out in "ab":
        assert_mirrored(local_client(), out)


def test_a_failure_is_marked_and_a_deleted_experiment_and_odd_names_do_no_harm():
    class Failing(lightning_ga.Callback):
        def on_generation(self, generation):
            raise KeyError("mine")

    class OddNames(m.Classifier):
        def validation_step(self, batch, batch_idx):
            self.log_dict({"val_loss": self.loss(batch), "top@1 (%)": 1.0, "../up": 2.0, "huge": torch.inf})

    client = local_client()
    client.delete_experiment(client.create_experiment("lightning-ga"))
    with pytest.raises(KeyError):
        evolve(OddNames, m.Points, tracking=ON, callbacks=Failing(), out="run")
    parent, _ = assert_mirrored(client, "run", "FAILED")
    assert parent.data.metrics["val/top_1 ___"] == 1


class WithCredentials(m.Classifier):
    def __init__(self, hf_token: str, source: str):
        super().__init__()
        self.save_hyperparameters()


def test_credentials_reach_neither_mlflow_nor_the_report():
    model = {
        "class_path": "tests.tracking.test_mirror.WithCredentials",
        "init_args": {"hf_token": "hunter2", "source": "s3://me:hunter2@bucket/weights"},
    }
    run = evolve(model, m.Points, tracking=ON, out="run")
    assert len(all_runs(local_client())) == 11
    shared = [*Path().glob("mlflow.db*"), *Path("mlruns").rglob("*.*"), Path("run/report.html"), Path("run/run.json")]
    assert {"best.ckpt", "config.json"} <= {each.name for each in shared}
    assert not [each for each in shared if b"hunter2" in each.read_bytes()]
    assert WithCredentials.load_from_checkpoint(run.best_checkpoint).hparams.hf_token == "hunter2"
