"""The experiments behind docs/convolutional.md. Each makes only the runs that its table in results/ is missing."""

import click
from rows import experiments

from lightning_ga.comparing import verdicts

COMMON = ["tracking=false", "executor.threads=1"]
FINAL_STEPS, SEARCH_SECONDS = 2500, 300
FASHION = ["data={class_path: FashionMNIST, init_args: {batch_size: 64, val_size: 2000}}", "fitness.subset=2000"]
SEARCH = [
    *FASHION,
    f"stop={{generations: null, seconds: {SEARCH_SECONDS}}}",
    # No larger than LeNet4, and at most three times its arithmetic.
    f"method={{phi: 150, final_phi: {FINAL_STEPS}, max_parameters: 431080, max_multiplications: 7000000}}",
]
SPACES = {
    "cgp_cnn": ["method={filters: [16, 32], kernels: [3, 5]}"],
    "codeepneat": ["method={filters: [8, 48], networks: 10}"],
}
main = experiments(__doc__, "architectures")


def show(rows, names, keys):
    for name, own in verdicts.by_config(rows.read(), names).items():
        print("|", " | ".join([name, str(len(own)), *(verdicts.cell(own, key) for key in keys)]), "|")


@main.command()
@click.pass_obj
def digits(given):
    """The three shipped configs, and the cooperating programs without mutation."""
    rows, seeds, overrides = given
    cases = {
        "cgp_cnn": ("cgp_cnn.yaml", []),
        "codeepneat": ("codeepneat.yaml", []),
        "cooperative": ("cooperative.yaml", []),
        "unmutated": ("cooperative.yaml", ["method.mutants=0"]),
        "unmutated, as many steps": ("cooperative.yaml", ["method.mutants=0", "method.phi=80"]),
    }
    for seed in range(seeds):
        for name, (config, own) in cases.items():
            rows.make(name, seed, config, [*COMMON, *own, *overrides])
    show(rows, cases, ("individuals", "steps", "parameters", "test_fitness", "test_error", "retrained_test_error"))


@main.command("fashion-search")
@click.pass_obj
def fashion_search(given):
    """Both searches on Fashion-MNIST, and random search in their spaces. Needs an idle machine."""
    rows, seeds, overrides = given
    cases = {
        name + suffix: (f"{name}.yaml", [*COMMON, *SEARCH, *space, *own, *overrides])
        for name, space in SPACES.items()
        for suffix, own in (("", []), (", random", ["method.random=true"]))
    }
    for seed in range(seeds):
        for name, case in cases.items():
            rows.make(name, seed, *case)
    show(rows, cases, ("individuals", "seconds", "parameters", "retrained_seconds", "fitness", "test_error"))


@main.command("fashion-lenet")
@click.option("--steps", multiple=True, type=int, default=[FINAL_STEPS], show_default=True)
@click.pass_obj
def fashion_lenet(given, steps):
    """LeNet4 as the strong control, with its own optimizer and with that of CGP-CNN's networks."""
    rows, seeds, overrides = given
    optimizers = {"SGD": [], "Adam": ["optimizer={class_path: Adam, init_args: {lr: 0.002}}"]}
    cases = {
        f"{name}, {count} steps": [*COMMON, *FASHION, "model=LeNet4", "method=strong", f"stop.steps={count}", *own]
        for count in steps
        for name, own in optimizers.items()
    }
    for seed in range(seeds):
        for name, own in cases.items():
            rows.make(name, seed, (), [*own, *overrides])
    show(rows, cases, ("steps", "core_seconds", "fitness", "test_error"))


if __name__ == "__main__":
    main()
