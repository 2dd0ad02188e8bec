"""report.html: one self-contained page about a run."""

import base64
import io

from lightning_ga.analysis.frames import generation_rows
from lightning_ga.core.nested import flatten
from lightning_ga.core.summary import shown
from lightning_ga.storage.files import write_text
from lightning_ga.storage.folder import RunFolder


def write_report(folder: RunFolder) -> None:
    import jinja2

    from lightning_ga.analysis.plots import draw

    images = {}
    for name, figure in draw(folder).items():
        figure.savefig(svg := io.BytesIO(), format="svg")
        images[name] = base64.b64encode(svg.getvalue()).decode()
    manifest = folder.manifest()
    environment = jinja2.Environment(loader=jinja2.PackageLoader("lightning_ga.analysis", "."), autoescape=True)
    page = environment.get_template("report.html").render(
        name=manifest["name"],
        settings=flatten(manifest["settings"]),  # These hold no credentials, unlike config.yaml.
        is_error=manifest["settings"]["fitness"]["metric"] == "error",
        result=folder.result(),
        generations=generation_rows(folder),
        images=images,
        shown=shown,
    )
    write_text(folder.report, page)
