"""Measures the time and the memory of a whole process."""

from __future__ import annotations

import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

COMMAND = Path(sys.executable).with_name("lowbeam")


class Cost(NamedTuple):
    seconds: float
    anonymous_bytes: int
    """The peak of anonymous memory, sampled every 2 ms."""
    resident_bytes: int
    """The peak resident size, including the pages of mapped files."""

    def __str__(self) -> str:
        anonymous, resident = self.anonymous_bytes / 1e6, self.resident_bytes / 1e6
        return f"{self.seconds:.2f} s, {anonymous:.0f} MB of its own, {resident:.0f} MB with mapped files"


def memory_of(process: int | str) -> dict[str, int]:
    """The memory fields of /proc/PID/status, such as "RssAnon" and "VmHWM", in bytes."""
    status = Path(f"/proc/{process}/status").read_text()
    return {name: 1024 * int(amount) for name, amount in re.findall(r"^(\w+):\s+(\d+) kB", status, re.M)}


def measure(*command: object) -> Cost:
    start, anonymous, resident = time.perf_counter(), 0, 0
    with subprocess.Popen(list(map(str, command))) as child:
        while child.poll() is None:
            memory = memory_of(child.pid)
            anonymous, resident = max(anonymous, memory.get("RssAnon", 0)), max(resident, memory.get("VmHWM", 0))
            time.sleep(0.002)
    if child.returncode != 0:
        raise subprocess.CalledProcessError(child.returncode, child.args)
    return Cost(time.perf_counter() - start, anonymous, resident)
