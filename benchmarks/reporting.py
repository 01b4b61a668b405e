"""What the benchmarks share in taking their options and printing their results."""

import argparse
import json
import os
import platform
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, NoReturn


class Check(NamedTuple):
    what: str
    measured: str
    target: str
    met: bool


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number


def parser(description: str | None, *, timeout: int = 900) -> argparse.ArgumentParser:
    found = argparse.ArgumentParser(description=description, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    found.add_argument("--timeout", type=positive, default=timeout, help="seconds for each part")
    found.add_argument("--json", action="store_true", help="print JSON")
    return found


def hardware() -> str:
    processor = platform.machine()
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        processor = next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return f"{cores} cores, {processor}, {memory:.0f} GiB, {platform.system()}"


def table(rows: Iterable[Sequence[str]]) -> str:
    cells = list(rows)
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def conclude(checks: Sequence[Check], *, as_json: bool, text: str = "", **figures: object) -> NoReturn:
    """Print the checks after the `text`, or with the `figures`. Exits with 1 if any was missed."""
    if as_json:
        print(json.dumps({"hardware": hardware(), **figures, "checks": [c._asdict() for c in checks]}, indent=2))
    else:
        rows = [("", "measured", "target", ""), *((*check[:3], "met" if check.met else "MISSED") for check in checks)]
        print(*filter(None, [text, checks and table(rows), hardware()]), sep="\n\n")
    sys.exit(0 if all(check.met for check in checks) else 1)
