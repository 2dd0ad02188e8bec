"""Runs `lightning-ga fit` to its end, and says where the time went.

python benchmarks/whole_run.py --config S1.yaml
"""

import json
import subprocess
import sys
import time
from contextlib import suppress

import psutil

started = time.monotonic()
driver = psutil.Popen(["lightning-ga", "fit", *sys.argv[1:], "--json"], stdout=subprocess.PIPE)
cpu = {}
while driver.poll() is None:
    with suppress(psutil.Error):
        for process in (driver, *driver.children()):
            role = {"Worker": "workers", "Mirror": "tracking"}.get(process.cmdline()[-1].split(".")[-1], "driver")
            cpu[role, process.pid] = sum(process.cpu_times()[:2])
    time.sleep(0.5)
wall = time.monotonic() - started
print(json.dumps(json.load(driver.stdout), indent=2))
print(f"From command to exit: {wall:.0f} s. Shares of the machine's {psutil.cpu_count()} cores, imports included:")
for role in ("workers", "driver", "tracking"):
    seconds = sum(value for (each, _), value in cpu.items() if each == role)
    print(f"  {role:<9}{seconds:8.1f} s  {seconds / wall / psutil.cpu_count():6.1%}")
