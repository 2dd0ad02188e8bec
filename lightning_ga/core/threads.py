"""How a process's threads wait for each other. OpenMP reads this once, when torch is imported."""

import os


def short_spin() -> dict[str, str]:
    """Threads that spin for long while they wait all but stop once another program takes a core."""
    return {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "1000")}
