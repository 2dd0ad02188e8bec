"""The experiments behind docs/recommended.md. Each part makes only the runs that its table in results/ is missing.

They need the `benchmarks` extra, Debian's dataset-fashion-mnist and fortunes, and an idle machine.
"""

import json
import sys
from pathlib import Path

import click
import loopback
import plain_fit
import platformdirs
import torch
from rows import experiments
from tasks import TASKS

RIVALS, RIVAL_SECONDS = ("optuna", "asha", "pbt"), 60

main = experiments(__doc__, "default-method")
tasks_option = click.option("--task", "names", multiple=True, default=list(TASKS), type=click.Choice(list(TASKS)))


def values(rows, config, key):
    return [each[key] for each in rows.read() if each["config"] == config]


def fill(rows, config, seed, make, *args, **kwargs):
    if not rows.has(config, seed):
        rows.add({"config": config, "seed": seed, **make(*args, **kwargs)})


def rival_row(*arguments):
    command = ["env", f"XDG_CACHE_HOME={platformdirs.user_cache_path()}", "HF_HUB_OFFLINE=1", sys.executable]
    done = loopback.run([*command, Path(__file__).with_name("rivals.py"), *arguments], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout.splitlines()[-1])


@main.command()
@tasks_option
@click.pass_obj
def rivals(given, names):
    """Optuna, ASHA and PBT on each task's genes. A pair of plain fits tells whether weight averaging helps."""
    rows, seeds, _ = given
    plain_fit.be_quiet()
    torch.set_num_threads(1)
    for seed in range(seeds):
        for name in names:
            for each in ("averaged", "plain"):
                fill(rows, f"{name} {each}", 0, plain_fit.fit, TASKS[name], 0, averaged=each == "averaged")
            helps = values(rows, f"{name} averaged", "val_loss") < values(rows, f"{name} plain", "val_loss")
            for rival in RIVALS:  # PBT trains without a schedule, where averaging matters most.
                fill(
                    rows, f"{name} {rival}", seed, rival_row, rival, name, seed, RIVAL_SECONDS, helps or rival == "pbt"
                )


if __name__ == "__main__":
    main()
