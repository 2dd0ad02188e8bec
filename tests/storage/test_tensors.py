"""Large tensors are held, sent and stored once."""

from pathlib import Path

import pytest
import torch
from torch import nn

import lightning_ga
from lightning_ga.core import wire
from lightning_ga.executors.pool import Pool
from tests import modules as m
from tests.support import evolve, results

METHOD = {"name": "recommended", "phi": 4, "founders": 3, "soup": 0, "ensemble": 0}


class Large(m.Classifier):
    """A frozen table of 8 MB, and 1 MB that trains."""

    def build(self):
        self.table = nn.Embedding.from_pretrained(torch.arange(2.0**21).view(-1, 16) / 2**21)
        self.net = nn.Sequential(nn.Linear(16, 2**14), nn.Linear(2**14, 3))

    def forward(self, x):
        return self.net(x + self.table.weight[5]) / 100


@pytest.mark.parametrize("executor", ["processes", "replayed"])
def test_a_frozen_tensor_is_sent_once_and_has_one_file(executor, monkeypatch):
    large, opened, send, receive, open_pool = [], [], wire.send, wire.receive, Pool.open

    def note(parts):
        large.extend(len(each) for each in parts if len(each) >= 2**23 and opened)
        return parts

    monkeypatch.setattr(Pool, "open", lambda *args: opened.append(info := open_pool(*args)) or info)
    monkeypatch.setattr(wire, "send", lambda pipe, head, parts=(): send(pipe, head, note(parts)))
    monkeypatch.setattr(wire, "receive", lambda pipe: ((got := receive(pipe))[0], note(got[1])))
    run = evolve(Large, m.Points, method=METHOD, executor={"name": executor, "workers": 1})
    assert len(large) <= 1  # The winner's completed checkpoint.
    assert [each.stat().st_size for each in (run.folder / "tensors").iterdir()].count(2**23) == 1
    assert torch.equal(run.best_module.table.weight, Large().table.weight)


def test_a_run_resumes_from_its_files_or_from_the_checkpoint_before_a_damaged_one(capsys):
    evolve(Large, m.Points, method=METHOD, stop={"generations": 4}, out="whole")
    evolve(Large, m.Points, method=METHOD, stop={"generations": 2}, out="parts")
    before = set(Path("parts/tensors").iterdir())
    lightning_ga.resume("parts", stop={"generations": 3}, progress=False)
    for newest in set(Path("parts/tensors").iterdir()) - before:
        newest.unlink()
        newest.write_bytes(bytes(2**20))
    lightning_ga.resume("parts", stop={"generations": 4}, progress=False)
    assert "checkpoint.pt is damaged" in capsys.readouterr().err
    assert results("parts") == results("whole")
    assert len(list(Path("parts/tensors").iterdir())) == len(list(Path("whole/tensors").iterdir()))
