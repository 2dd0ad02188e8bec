"""Real processes, killed, starved and cut off. LIGHTNING_GA_KILLS sets how many random kills are tried."""

import os
import random
import resource
import signal
import time
from pathlib import Path

import pytest
from mlflow import MlflowClient

import lightning_ga
from tests import modules as m
from tests.support import (
    cli,
    driver,
    entries,
    evolve,
    free_port,
    results,
    stop,
    wait_for,
)
from tests.tracking.stores import all_runs, assert_mirrored, local_client, mlflow_server

GENERATIONS = 12
EXPERIMENT = {
    "model": "tests.modules.ConvNet",
    "data": {"class_path": "tests.modules.NoisyPoints", "init_args": {"num_workers": 1}},
    "fitness": {"metric": "val_loss", "split": "val"},
    "method": {"population": 5, "elite": 2, "mutation_rate": 0.5, "phi": 10},
    "stop": {"generations": GENERATIONS},
}
PARALLEL = {"executor": {"name": "processes", "workers": 2}, "tracking": {"enabled": True}}
QUICKLY = {"executor": {"name": "serial", "workers": 1}, "progress": False}


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    return results(evolve(**EXPERIMENT, out=tmp_path_factory.mktemp("whole")).folder)


@pytest.mark.parametrize("seed", range(1, 1 + int(os.environ.get("LIGHTNING_GA_KILLS", "2"))))
def test_a_driver_killed_at_a_random_moment_resumes_to_the_same_run(seed, uninterrupted):
    rng = random.Random(seed)
    after = rng.randrange(-1, GENERATIONS)
    with driver(**EXPERIMENT | PARALLEL) as process:
        wait_for(lambda: Path("run/run.json" if after < 0 else "run/result.json").exists() and entries("run") >= after)
        if seed % 2 and after >= 0:  # Saving takes so little of the time that chance alone would rarely hit it.
            saved = Path("run/history.jsonl")
            size = saved.stat().st_size if saved.exists() else 0
            while process.poll() is None and (saved.stat().st_size if saved.exists() else 0) == size:
                pass
            time.sleep(rng.uniform(0, 0.01))
        else:
            time.sleep(rng.uniform(0, 3 if after < 0 else 0.3))
        assert stop(process, signal.SIGKILL) == -signal.SIGKILL
    lightning_ga.resume("run", **QUICKLY)
    assert results("run") == uninterrupted
    assert_mirrored(local_client(), "run")


@pytest.mark.parametrize(
    ("number", "executor"),
    [(signal.SIGINT, PARALLEL["executor"]), (signal.SIGTERM, {"name": "serial"})],
    ids=["Ctrl-C to workers", "SIGTERM inside a Trainer"],
)
def test_a_signal_leaves_a_resumable_folder_and_a_killed_run(number, executor, uninterrupted):
    gate, client = {"callbacks": "tests.engine.test_faults.Gate"}, local_client()
    with driver(**EXPERIMENT | PARALLEL | {"executor": executor}, trainer=gate) as process:
        wait_for(lambda: Path("at the gate").exists() and len(all_runs(client)) == 12)
        assert stop(process, number) == 128 + number
    assert "Traceback" not in Path("driver.log").read_text()
    assert "lightning-ga resume run" in Path("driver.log").read_text()
    assert lightning_ga.load("run").result["stop_reason"] == "interrupted"
    assert m.ConvNet.load_from_checkpoint("run/best.ckpt")
    assert_mirrored(local_client(), "run", "KILLED")
    Path("open").touch()
    lightning_ga.resume("run", **QUICKLY)
    assert results("run") == uninterrupted
    assert_mirrored(local_client(), "run")


class Gate(m.L.Callback):
    """From generation 3 on, holds each fine-tune until a file named `open` exists."""

    def on_train_batch_end(self, *args):
        while entries("run") >= 3 and not Path("open").exists():
            Path("at the gate").touch()
            time.sleep(0.05)


def test_a_full_disk_leaves_the_last_checkpoint_whole(uninterrupted):
    evolve(**EXPERIMENT | {"stop": {"generations": 2}}, out="run")
    checkpoint = Path("run/checkpoint.pt").read_bytes()
    room = len(checkpoint) // 2
    extend = ("resume", "run", "--set", f"stop.generations={GENERATIONS}")
    done = cli(*extend, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)))
    assert done.returncode == 1
    assert "Error: Cannot write" in done.stderr
    assert "Traceback" not in done.stderr
    assert Path("run/checkpoint.pt").read_bytes() == checkpoint
    assert not list(Path("run").glob("*.draft"))
    lightning_ga.resume("run", **QUICKLY)
    assert results("run") == uninterrupted


def test_a_tracking_server_that_hangs_and_dies_never_stalls_training_and_gets_everything_later(uninterrupted):
    port = free_port()
    tracking = {"enabled": True, "uri": f"http://me:hunter2@127.0.0.1:{port}"}
    client = MlflowClient(f"http://127.0.0.1:{port}")
    with (
        mlflow_server(port) as server,
        driver(**EXPERIMENT, tracking=tracking, trainer={"callbacks": "tests.engine.test_faults.Gate"}) as process,
    ):
        wait_for(lambda: Path("at the gate").exists() and len(client.search_experiments()) == 3)
        os.killpg(server.pid, signal.SIGSTOP)
        Path("open").touch()
        assert process.wait(120) == 0
    assert results("run") == uninterrupted
    assert "Deliver it with: lightning-ga sync" in Path("driver.log").read_text()

    with pytest.raises(lightning_ga.RunError):
        lightning_ga.sync("run")

    class ServerComesBack(lightning_ga.Callback):
        def on_notice(self, text):
            Path("notice").write_text(text)

        def on_start(self, plan):
            self.server = mlflow_server(port)

        def on_generation(self, generation):
            wait_for(Path("notice").exists)
            self.server.__enter__()

    callback = ServerComesBack()
    try:
        lightning_ga.resume("run", stop={"generations": GENERATIONS + 1}, callbacks=callback, **QUICKLY)
        assert_mirrored(client, "run")
        lightning_ga.sync("run")
        assert_mirrored(client, "run")
    finally:
        callback.server.__exit__(None, None, None)
    assert "cannot be reached" in Path("notice").read_text()
    public = [Path(each) for each in ("driver.log", "notice", "mlflow.db", "run/report.html")]
    uploaded = list(Path("mlartifacts").rglob("*.*"))
    assert "config.json" in [each.name for each in uploaded]
    assert not [each for each in (*public, *uploaded) if b"hunter2" in each.read_bytes()]
