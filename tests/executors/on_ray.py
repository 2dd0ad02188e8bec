"""Runs the executor contract on a real two-node Ray cluster, then takes a node away during a run."""

import os
import sys
import threading
from pathlib import Path

from ray.cluster_utils import Cluster

import lightning_ga
from tests import modules as m
from tests.executors import contract
from tests.support import evolve, results, wait_for

USER_CODE = """
import os, time
from pathlib import Path
from tests.modules import ConvNet

class Mine(ConvNet):
    def on_train_end(self):
        if os.environ.get("DOOMED") and Path("armed").exists():
            Path("in the middle of a job").touch()
            time.sleep(600)
"""

# The nodes start in another folder and without this one's path, so they can import only what is sent to them.
del os.environ["PYTHONPATH"]
node = {"num_cpus": 1, "num_gpus": 0, "resources": {"TPU": 0}, "object_store_memory": 2**28}
cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
try:
    doomed = cluster.add_node(**node, env_vars={"DOOMED": "1"})
    executor = {"name": "ray", "address": cluster.address}
    contract.check(executor, exact=True)

    Path("code").mkdir()
    Path("code/only_here.py").write_text(USER_CODE)
    sys.path.append(str(Path("code").absolute()))

    class Saboteur(lightning_ga.Callback):
        def on_start(self, plan):
            assert "workers: 2" in plan.hardware

        def on_generation(self, generation):
            if generation.index == 0:
                Path("armed").touch()
                threading.Thread(target=self.strike, daemon=True).start()

        def strike(self):
            wait_for(Path("in the middle of a job").exists)
            cluster.remove_node(doomed, allow_graceful=False)

    disturbed = evolve("only_here.Mine", m.NoisyPoints, executor=executor, callbacks=Saboteur())
    assert results(disturbed.folder) == results(evolve("only_here.Mine", m.NoisyPoints).folder)
finally:
    cluster.shutdown()
