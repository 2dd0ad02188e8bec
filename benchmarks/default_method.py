"""The experiments behind docs/recommended.md. Each makes only the runs that its table in results/ is missing."""

import sys
from pathlib import Path

import click
import loopback
from rows import experiments

from lightning_ga.comparing import verdicts
from lightning_ga.comparing.verdicts import Measure

ERROR = Measure("test_error", "δtest", True)
COMMON = ["tracking=false", "executor.threads=1"]
CONSTANT = "method.schedule=constant"  # The zoo's schedule is the paper's, for short fine-tunes.
RATE = "method.genes={optimizer.lr: {log: [0.0001, 1]}}"
PAPER = "method={name: weight_ga, phi: 500}"
ABLATION = {
    "the default": [],
    "founders from separate ancestors": ["method.shared_ancestor=false"],
    "separate ancestors, aligned": ["method.shared_ancestor=false", "method.align=true"],
    "no extra founders": ["method.founders=null"],
    "population 4": ["method.population=4"],
    "population 3 with 1 elite": ["method.population=3", "method.elite=1"],
    "no crossover": ["method.crossover_rate=0"],
    "uniform crossover": ["method.crossover=uniform"],
    "genes never perturbed": ["method.gene_mutation_rate=0"],
    "no averaging within a fine-tune": ["method.average=0"],
    "the module's schedule, inherited": ["method.schedule=module"],
    "no soup": ["method.soup=0"],
}


def make(rows, cases, seeds, overrides, config=()):
    for seed in range(seeds):
        for name, own in cases.items():
            rows.make(name, seed, config, [*COMMON, *own, *overrides])


def show(rows, names, keys=("steps", "test_error")):
    groups = verdicts.by_config(rows.read(), names)
    for name, own in groups.items():
        print("|", " | ".join([name, str(len(own)), *(verdicts.cell(own, key) for key in keys)]), "|")
    print(*(each.text for each in verdicts.judge(groups, ERROR)), sep="\n")


main = experiments(__doc__, "default-method")


@main.command()
@click.pass_obj
def ablation(given):
    """An MLP on Fashion-MNIST, judged on held-out training images."""
    task = ["model=MLP", "data=tasks.FashionForTuning", "fitness={metric: val_loss, subset: 5000}", "stop.steps=20000"]
    cases = {name: [*task, CONSTANT, RATE, *own] for name, own in ABLATION.items()}
    cases |= {"the paper's GA": [*task, PAPER], "the strong control": [*task, "method=strong"]}
    make(given[0], cases, *given[1:])
    show(given[0], cases, ("test_error",))


@main.command()
@click.pass_obj
def unseen(given):
    """Two tasks that played no part in choosing the defaults."""
    tasks = {
        "text": ["model=tasks.CharacterModel", "data=tasks.Characters", "fitness.subset=4000"],
        "MNIST": ["model=MLP", "data=MNIST", "fitness.subset=6000"],
    }
    for task, settings in tasks.items():
        methods = {"default": [CONSTANT], "paper": [PAPER], "strong": ["method=strong"]}
        cases = {f"{task} {name}": [*settings, "stop.steps=12000", *own] for name, own in methods.items()}
        make(given[0], cases, *given[1:])
        show(given[0], cases)


@main.command()
@click.pass_obj
def mnist(given):
    """recommended.yaml, and the strong control with its augmentation and steps."""
    cases = {"recommended": [], "strong": ["method={name: strong}"]}
    make(given[0], cases, *given[1:], config="recommended.yaml")
    show(given[0], cases, ("steps", "core_seconds", "test_error"))


@main.command()
@click.pass_obj
def fashion(given):
    """The small network on Fashion-MNIST, against PBT, Optuna and the strong control. Needs an idle machine."""
    rows, seeds, overrides = given
    task = ["model=SmallLeNet", "data=FashionMNIST", "fitness={metric: error, subset: 6000}", "stop.steps=40000"]
    for seed in range(seeds):
        rows.make("lightning-ga", seed, (), [*COMMON, *task, CONSTANT, RATE, *overrides])
        (ours,) = (each for each in rows.read() if (each["config"], each["seed"]) == ("lightning-ga", seed))
        for name in ("pbt", "optuna"):
            if not rows.has(name, seed):
                command = [sys.executable, Path(__file__).with_name("rivals.py"), name, seed, ours["seconds"]]
                done = loopback.run(command, capture_output=True, text=True)
                if done.returncode:
                    sys.exit(done.stderr)
                error, steps = done.stdout.split()[-2:]
                rows.add(
                    {
                        "config": name,
                        "seed": seed,
                        "steps": int(steps),
                        "seconds": ours["seconds"],
                        "test_error": float(error),
                    }
                )
    # The control's best rate is the one of lowest validation error.
    grid = {f"strong {rate}": [*task, "method=strong", f"model.init_args.lr={rate}"] for rate in (0.03, 0.1, 0.3)}
    make(rows, grid, 1, overrides)
    best = min(
        (each for each in rows.read() if each["config"] in grid and not each["seed"]), key=lambda each: each["fitness"]
    )["config"]
    make(rows, {best: grid[best]}, seeds, overrides)
    show(rows, ["lightning-ga", "pbt", "optuna", best], ("steps", "seconds", "test_error"))


if __name__ == "__main__":
    main()
