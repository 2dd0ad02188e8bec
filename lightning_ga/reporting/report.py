"""report.html, one page about a run, and schedule.csv."""

from lightning_ga.core.nested import flatten
from lightning_ga.core.summary import shown
from lightning_ga.reporting.history import RunHistory
from lightning_ga.reporting.pages import write_page
from lightning_ga.storage.folder import RunFolder
from lightning_ga.storage.table import write_rows

_MOST_ROWS = 200


def write_report(folder: RunFolder) -> None:
    """Write both files from what the folder holds now."""
    from lightning_ga.reporting import plots

    run = RunHistory(folder)
    if schedule := run.schedule():
        write_rows(folder.schedule, schedule)
    every = -(-len(run.generations) // _MOST_ROWS) or 1
    write_page(
        folder.report,
        "report.html",
        plots.draw(run),
        name=run.manifest["name"],
        settings=flatten(run.manifest["settings"]),  # These hold no credentials, unlike config.yaml.
        is_error=run.fitness["metric"] == "error",
        result=folder.result(),
        generations=run.generations[::-every][::-1],
        every=every,
        shown=shown,
    )
