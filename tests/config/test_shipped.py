import pytest

import lightning_ga
from lightning_ga.config import shipped
from lightning_ga.config.sources import Sources
from tests.support import write_idx

TABLE_1 = {"S1": (1.0, 1, 1875), "S2": (1.2, 230, 280), "S3": (2.0, 102, 152)} | {
    f"S_const_{phi}": (1.0, phi, phi)
    for phi in (5, 25, 100, 200, 400, 600, 800, 1000, 1200, 1400, 1600, 1800, 1875, 2000)
}


@pytest.mark.parametrize("name", TABLE_1)
def test_the_scenarios_are_those_of_the_papers_table(name):
    config = Sources(f"{name}.yaml").config()
    method = config.method
    assert (method.phi.factor, method.phi.min, method.phi.max) == TABLE_1[name]
    assert (method.population, method.elite, method.cull_above) == (10, 3, 0.8)
    assert (method.crossover_rate, method.mutation_rate) == (0.8, 0.2)
    assert (config.fitness.metric, config.fitness.split, config.stop.target, config.stop.seconds) == (
        "error",
        "train",
        0,
        3600,
    )


@pytest.mark.parametrize(
    "name", [each for each in shipped.catalogue() if "const" not in each or each == "S_const_5.yaml"]
)
def test_every_shipped_config_runs(name, tmp_path, monkeypatch):
    write_idx(tmp_path / "data/mnist")
    monkeypatch.setenv("LIGHTNING_GA_DATA", str(tmp_path / "data"))
    overrides = ["stop.generations=1", "executor=serial", "tracking=false"]
    overrides += ["method.phi=2"] * (name not in ("neat.yaml", "gnarl.yaml", "maniezzo.yaml"))
    overrides += ["data.init_args.val_size=16"] * (name == "recommended.yaml")
    overrides += ["method.final_phi=2"] * (name in ("cgp_cnn.yaml", "codeepneat.yaml"))
    result = lightning_ga.evolve(config=name, overrides=overrides, progress=False).result
    assert result["generations"] == 1
    assert 0 <= result["best"]["train_error"] <= 1
