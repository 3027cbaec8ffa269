"""Options that several commands share."""

import enum
import math
import os
import re
from pathlib import Path
from typing import Any

import click

DEFAULT_CORPUS = Path("corpus")


class Exit(enum.IntEnum):
    CLEAN = 0
    BLOCKED = 1
    ERROR = 2
    INTERRUPTED = 130


class Duration(click.ParamType[float]):
    name = "seconds"
    _UNITS = (("s", 1), ("m", 60), ("h", 3600), ("", 1))

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        found = re.fullmatch(r"(\d*\.?\d+(?:e[+-]?\d+)?) ?([smh]?)", str(value).strip().lower())
        seconds = float(found[1]) * dict(self._UNITS)[found[2]] if found else 0
        if not 0 < seconds < math.inf:
            self.fail(f"{value!r} is not a positive duration, such as 30, 10m or 8h", param, ctx)
        return seconds


PATH = click.Path(path_type=Path)

target = click.option(
    "--target",
    default="bundled",
    show_default=True,
    metavar="T",
    help="What to test: bundled, torch, executorch[:BUILD_DIR], python:FILE_OR_MODULE or c:PATH.",
)
imports = click.option(
    "--import",
    "imports",
    multiple=True,
    metavar="MODULE_OR_FILE",
    help="Import this first, for the kernels that it registers. May be repeated.",
)
timeout = click.option(
    "--timeout",
    type=Duration(),
    help="How long one call may take before it is a hang.  [default: 3]",
)
jobs = click.option(
    "--jobs",
    type=click.IntRange(1, 1024),
    default=lambda: min(len(os.sched_getaffinity(0)), 8),
    metavar="N",
    help="Processes that search.  [default: the cores, up to 8]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")
