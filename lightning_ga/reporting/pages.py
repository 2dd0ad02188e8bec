"""Renders a self-contained page: its figures are inside it, and it has no script."""

import base64
import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning_ga.storage.files import write_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_page(path: Path, template: str, figures: Mapping[str, Figure], **values: Any) -> None:
    """Fill one of `templates/` with these figures and values."""
    import jinja2

    images = []
    for name, figure in figures.items():
        figure.savefig(svg := io.BytesIO(), format="svg", dpi=160)
        images.append(
            {"name": name, "data": base64.b64encode(svg.getvalue()).decode(), "wide": figure.get_figwidth() > 6}
        )
    environment = jinja2.Environment(loader=jinja2.PackageLoader("lightning_ga.reporting"), autoescape=True)
    write_text(path, environment.get_template(template).render(images=images, **values))
