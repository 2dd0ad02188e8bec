"""The configs that come with the package."""

from pathlib import Path

_FOLDER = Path(__file__).parent.parent / "configs"
_CONSTANT = "S_const.yaml"
CONSTANT_PHIS = (5, 25, 100, 200, 400, 600, 800, 1000, 1200, 1400, 1600, 1800, 1875, 2000)


def catalogue() -> dict[str, str]:
    """Each shipped config's text, by file name. One template gives all the paper's constant-φ scenarios."""
    texts = {path.name: path.read_text(encoding="utf-8") for path in sorted(_FOLDER.glob("*.yaml"))}
    template = texts.pop(_CONSTANT)
    return texts | {f"S_const_{phi}.yaml": template.replace("$PHI", str(phi)) for phi in CONSTANT_PHIS}


def find(name: str) -> str | None:
    """A shipped config's text, in whatever letter case it is named, with or without the extension."""
    wanted = name.lower().removesuffix(".yaml")
    return next((text for each, text in catalogue().items() if each.lower() == f"{wanted}.yaml"), None)
