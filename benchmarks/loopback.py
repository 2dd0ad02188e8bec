"""Runs a command in a network of its own with only loopback, where Ray can reach and expose nothing."""

import os
import subprocess
import tempfile
from pathlib import Path

_UNSHARE = (
    ["unshare", "--net"] if hasattr(os, "geteuid") and os.geteuid() == 0 else ["unshare", "--net", "--map-root-user"]
)
_WITH_LOOPBACK = [*_UNSHARE, "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def is_possible():
    try:
        return subprocess.run([*_WITH_LOOPBACK, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def run(command, **options):
    with tempfile.TemporaryDirectory() as home:
        # With this file and a stated number of TPUs, Ray asks no cloud for its metadata.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        settings = {
            "HOME": home,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_TMPDIR": home,
        }
        return subprocess.run([*_WITH_LOOPBACK, *map(str, command)], env=os.environ | settings, **options)
