"""The acceptance runs of the methods that evolve wiring, and NEAT beside neat-python."""

import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import click

import lightning_ga
from lightning_ga import zoo
from lightning_ga.core.process import reusing_processes

QUIET = {"tracking": False, "progress": False}
SPLIT = {"target": "diagnosis", "drop": ["id"], "val_size": 0.25, "test_size": 0.25}
GENERATIONS = 50
ROWS = []  # In each of neat-python's workers.


def spread(values, form=",.0f"):
    return f"{statistics.fmean(values):{form}} ± {statistics.stdev(values):{form}}" if len(values) > 1 else str(values)


def runs(config, seeds, **settings):
    for seed in range(seeds):
        with tempfile.TemporaryDirectory() as folder:
            own = {key: each(seed) if callable(each) else each for key, each in settings.items()}
            run = lightning_ga.evolve(config=config, seed=seed, out=folder, **QUIET | own)
            best = run.result["best"]
            yield (
                run.result
                | best
                | {
                    "hidden": int(run.individuals.set_index("id").hidden[best["id"]]),
                    "made_by": run.individuals.set_index("id").operators[best["id"]],
                }
            )


def cancer(path, in_order=False):
    """Each seed has a split of its own, unless the rows keep their order."""
    return lambda seed: {
        "class_path": "Table",
        "init_args": {"path": path, "split_seed": None if in_order else seed, **SPLIT},
    }


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.argument("names", nargs=-1)
def logic(names):
    """The shipped configs. An evaluation is an individual, up to the end of the generation that solved the task."""
    print("| Config | Solved | Evaluations | Generations | Hidden neurons | δtest % |\n|---|--:|--:|--:|--:|--:|")
    for name, seeds in {"neat": 20, "maniezzo": 10, "gnarl": 10, "epnet": 5}.items():
        if name in (names or [name]):
            solved = [each for each in runs(name, seeds, executor="serial") if each["train_error"] == 0]
            cells = [
                spread([each[key] for each in solved], form)
                for key, form in (("individuals", ",.0f"), ("generations", ".0f"), ("hidden", ".1f"))
            ]
            tests = [100 * each["test_error"] for each in solved if each["test_error"] is not None]
            print(
                f"| `{name}.yaml` | {len(solved)} of {seeds} |",
                " | ".join(cells),
                "|",
                spread(tests, ".1f") if tests else "",
                "|",
                flush=True,
            )


@main.command()
@click.argument("path")
@click.option("--in-order", is_flag=True, help="Split the rows in the order of the file.")
def epnet(path, in_order):
    """EPNet on the Wisconsin breast cancer table at PATH."""
    settings = {"fitness": {"split": "val"}, "stop": {"error": None}, "executor": "serial"}
    results = list(runs("epnet", 5, data=cancer(path, in_order), **settings))
    print("The winners came from:", *(each["made_by"] for each in results))
    print(
        "δtest %:",
        spread([100 * each["test_error"] for each in results], ".2f"),
        "hidden:",
        spread([each["hidden"] for each in results], ".1f"),
    )


@main.command()
@click.argument("path")
@click.option("--seeds", default=10)
def neat(path, seeds):
    """NEAT and neat-python on that table: 150 networks, 50 generations, all cores, and SAE on the training rows."""
    stop = {"error": None, "generations": GENERATIONS}
    # With fitness on the training rows, the Table adds its validation rows to them, for both.
    results = {"lightning-ga": [], "neat-python": []}
    for seed, ours in enumerate(runs("neat", seeds, data=cancer(path), stop=stop, tracking=True)):
        results["lightning-ga"].append((ours["individuals"] / ours["seconds"], 100 * ours["test_error"]))
        results["neat-python"].append(rival(path, seed))
    print("| | Networks a second | δtest % |\n|---|--:|--:|")
    for name, rows in results.items():
        print(f"| {name} | {spread([each[0] for each in rows])} | {spread([each[1] for each in rows], '.2f')} |")


def keep_rows(rows):
    ROWS[:] = rows


def rival_fitness(genome, config):
    import neat

    network = neat.nn.FeedForwardNetwork.create(genome, config)
    return (len(ROWS) - sum(abs(network.activate(row)[0] - label) for row, label in ROWS)) ** 2


def rival(path, seed):
    """As in neat-python's own parallel XOR example. Its start-up is left out, as ours is."""
    import neat

    (table := zoo.Table(path, split_seed=seed, **SPLIT | {"val_size": 0})).setup()
    train, test = (
        [*zip(*(part.tolist() for part in each.dataset.tensors), strict=True)]
        for each in (table.train_dataloader(), table.test_dataloader())
    )
    kinds = neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet, neat.DefaultStagnation
    config = neat.Config(*kinds, str(Path(__file__).with_name("neat_python.ini")))
    counts = []
    random.seed(seed)
    population = neat.Population(config)
    with neat.ParallelEvaluator(
        len(os.sched_getaffinity(0)), rival_fitness, initializer=keep_rows, initargs=(train,)
    ) as evaluator:

        def evaluate(genomes, config):
            counts.append(len(genomes))
            evaluator.evaluate(genomes, config)

        started = time.perf_counter()
        network = neat.nn.FeedForwardNetwork.create(population.run(evaluate, GENERATIONS), config)
        seconds = time.perf_counter() - started
    return sum(counts) / seconds, 100 * statistics.fmean(
        (network.activate(row)[0] > 0.5) != label for row, label in test
    )


if __name__ == "__main__":
    with reusing_processes():
        main()
