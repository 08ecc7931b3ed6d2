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
from benchmarks.paths import RELEASED


def table(samples: dict[str, list[Sample]], peers: list[str]) -> str:
    """Medians over the rounds. `peers` names the rows of which the fastest is the yardstick."""
    rates = {name: [sample.calls_per_second for sample in rounds] for name, rounds in samples.items()}
    best = max(median(rates[name]) for name in peers) if peers else None
    lines = [
        "| path | calls/s | range | p50, ms | p99, ms | CPU a call, µs | times release | times FastMCP |",
        "|---|--:|--:|--:|--:|--:|--:|--:|",
    ]
    for name, rounds in samples.items():
        cells = [
            name,
            f"{median(rates[name]):,.0f}",
            f"{min(rates[name]):,.0f}–{max(rates[name]):,.0f}",
            f"{median(sample.p50_ms for sample in rounds):.2f}",
            f"{median(sample.p99_ms for sample in rounds):.1f}",
            f"{median(sample.cpu_us for sample in rounds):,.0f}",
            _paired(rates[name], rates[RELEASED[name].name]) if name in RELEASED else "",
            f"{median(rates[name]) / best:.2f}" if best else "",
        ]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _paired(ours: list[float], theirs: list[float]) -> str:
    """The median of the rounds' own ratios, and their range."""
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    return f"{median(ratios):.2f} ({min(ratios):.2f}–{max(ratios):.2f})"


def machine(folder: Path, fastmcp_python: Path | None) -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    mounts = [each for each in psutil.disk_partitions(all=True) if folder.is_relative_to(each.mountpoint)]
    disk = max(reversed(mounts), key=lambda each: len(each.mountpoint))
    versions = [f"Python {platform.python_version()}", f"Agent-Reach {__version__}"]
    if fastmcp_python:
        ask = "from importlib.metadata import version; print('FastMCP', version('fastmcp'))"
        versions.append(subprocess.check_output([fastmcp_python, "-c", ask], text=True, timeout=60).strip())
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux, SQLite on {disk.fstype}. "
        f"{', '.join(versions)}."
    )
