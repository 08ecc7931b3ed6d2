"""The figures and the machine, as Markdown."""

import os
import platform
import re
import subprocess
from pathlib import Path
from statistics import median

import psutil

from agent_reach import __version__
from benchmarks.load import Sample


def table(samples: dict[str, list[Sample]], peers: list[str]) -> str:
    """Medians over the rounds. `peers` names the rows of which the fastest is the yardstick."""
    rates = {name: [sample.calls_per_second for sample in rounds] for name, rounds in samples.items()}
    best = max(median(rates[name]) for name in peers)
    lines = [
        "| path | calls/s | range | p50, ms | p99, ms | CPU a call, µs | against FastMCP's best |",
        "|---|--:|--:|--:|--:|--:|--:|",
    ]
    for name, rounds in samples.items():
        cells = [
            name,
            f"{median(rates[name]):,.0f}",
            f"{min(rates[name]):,.0f}–{max(rates[name]):,.0f}",
            f"{median(sample.p50_ms for sample in rounds):.2f}",
            f"{median(sample.p99_ms for sample in rounds):.1f}",
            f"{median(sample.cpu_us for sample in rounds):,.0f}",
            f"{median(rates[name]) / best:.2f}×",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def machine(folder: Path, fastmcp_python: Path) -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    mounts = [each for each in psutil.disk_partitions(all=True) if folder.is_relative_to(each.mountpoint)]
    disk = max(reversed(mounts), key=lambda each: len(each.mountpoint))
    ask = "from importlib.metadata import version; print(version('fastmcp'))"
    fastmcp = subprocess.check_output([fastmcp_python, "-c", ask], text=True, timeout=60).strip()
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux, SQLite on {disk.fstype}. "
        f"Python {platform.python_version()}, Agent-Reach {__version__}, FastMCP {fastmcp}."
    )
