"""Every executor gives the same individuals, bit for bit."""

import subprocess
import sys
import threading
from pathlib import Path

import pytest

import lightning_ga
from tests import modules as m
from tests.support import evolve, results

METHOD = {"population": 6, "elite": 2, "mutation_rate": 0.5, "phi": {"min": 3, "max": 30}}
STOP = {"steps": 200, "generations": None}


@pytest.mark.parametrize(
    ("data", "workers", "threads"),
    [(m.NoisyPoints(2), 2, 1), (m.StreamedPoints, 3, 1), (m.NoisyPoints(0), 1, 2)],
    ids=["loader workers", "stream", "two threads"],
)
def test_processes_equal_serial(data, workers, threads):
    serial, parallel = (
        evolve(m.ConvNet, data, method=METHOD, stop=STOP, executor={**executor, "threads": threads})
        for executor in ({"name": "serial"}, {"name": "processes", "workers": workers})
    )
    assert serial.result["generations"] > 1
    assert results(serial.folder) == results(parallel.folder)


SCRIPT = """
import lightning_ga
from tests.modules import Classifier, Points

print("script ran")
SCALE = 2

class Mine(Classifier):
    def forward(self, x):
        return SCALE * self.net(x)

class MyData(Points):
    pass

settings = {"method": {"population": 3, "elite": 1, "phi": 4}, "tracking": False, "executor": {"workers": 2}}
run = lightning_ga.evolve(lambda: Mine(0.1), MyData(), stop={"generations": 2}, **settings)
print(type(run.best_module) is Mine, len(run.individuals))
"""


def test_a_class_from_a_script_with_no_main_guard_trains_in_workers():
    Path("script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=300)
    assert done.stdout == "script ran\nTrue 5\n", done.stderr
    assert "workers: 2" in done.stderr
    assert "script ran" not in done.stderr


def test_what_cannot_be_pickled_trains_in_this_process(capsys):
    data = m.Points()
    data.lock = threading.Lock()
    assert evolve(m.Classifier, data, executor={"name": "auto"}).result["individuals"] == 10
    assert "Training in this process alone" in capsys.readouterr().err
    with pytest.raises(lightning_ga.InputError, match="cannot be sent to another process"):
        evolve(m.Classifier, data, executor={"name": "processes"})
