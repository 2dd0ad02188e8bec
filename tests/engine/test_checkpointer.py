"""The checkpoint that is written in the background, as it is on a GPU."""

import threading
import time

import pytest

import lightning_ga
from lightning_ga import RunError
from lightning_ga.engine import driver
from lightning_ga.engine.checkpointer import Checkpointer
from lightning_ga.storage import checkpoint
from tests.support import evolve, results


@pytest.mark.parametrize("failing", [None, 2])
def test_a_slow_or_failed_write_in_the_background_changes_no_result(failing, monkeypatch):
    expected, save, threads = results(evolve(stop={"generations": 4}).folder), checkpoint.save_tensors, []

    def slowly(path, *args, **kwargs):
        if path.name == "checkpoint.pt":
            threads.append(threading.current_thread())
            time.sleep(0.1)
            if len(threads) == failing:
                raise RunError("The disk is full.")
        save(path, *args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr(driver, "Checkpointer", lambda folder, run_id, _: Checkpointer(folder, run_id, True))
        patch.setattr(checkpoint, "save_tensors", slowly)
        if failing:
            with pytest.raises(RunError, match="disk is full"):
                evolve(stop={"generations": 4}, out="run")
        else:
            evolve(stop={"generations": 4}, out="run")
    assert len(threads) == (failing or 4)
    assert threading.main_thread() not in threads
    assert len(lightning_ga.load("run").generations) == (1 if failing else 4)
    lightning_ga.resume("run", progress=False)
    assert results("run") == expected
