"""Options that several commands share."""

import enum
import math
import re
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click

from opwitness.model.priority import LEVELS
from opwitness.system.capacity import default_jobs

DEFAULT_CORPUS = Path("corpus")
DEFAULT_HISTORY = Path("opwitness-runs/history.sqlite")

Command = Callable[..., Any]

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_PART = r"(\d*\.?\d+(?:e[+-]?\d+)?) ?(s|min|m|h|d|$) ?"  # Of a duration, as `1h` is of `1h30m`.


class Exit(enum.IntEnum):
    CLEAN = 0
    BLOCKED = 1
    ERROR = 2
    CANNOT_TELL = 125  # `git bisect run` skips such a commit.
    INTERRUPTED = 130
    STOP_BISECTING = 255  # `git bisect run` would take ERROR for a bad commit.


def seconds(value: object) -> float:
    """Parse a duration. Click shows this function's name in the help."""
    text = str(value).strip().lower()[:40]  # The pattern is slow to refuse a long text.
    parts = re.findall(_PART, text) if re.fullmatch(f"(?:{_PART})+", text) else []
    total = sum(float(number) * _SECONDS_IN[unit] for number, unit in parts)
    if not 0 < total < math.inf:
        raise click.BadParameter(f"{value!r} is not a positive duration, such as 30, 10m or 1h30m")
    return total


def shard(value: object) -> tuple[int, int]:
    found = re.fullmatch(r"\s*(\d{1,6})\s*/\s*(\d{1,6})\s*", str(value))
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise click.BadParameter(f"{value!r} is not a shard, such as 1/4; they are numbered from 1")
    return int(found[1]), int(found[2])


PATH = click.Path(path_type=Path)
folder = partial(click.option, type=PATH, metavar="DIR")
file = partial(click.option, type=PATH, metavar="FILE")

_target = click.option(
    "--target",
    default="bundled",
    show_default=True,
    metavar="T",
    help="What to test: bundled, c:PATH, extension:PATH, python:FILE_OR_MODULE, torch, fbgemm, "
    "executorch[:DIR], executorch-pte[:xnnpack|:vulkan[:LIBRARY]], torch-mlir or "
    "compile[:BACKEND].",
)
ARCH = "opwitness.arch"  # Where click's context keeps the value of --arch.
ARCHES = ("aarch64", "arm", "native")


def _note_arch(context: click.Context, _: click.Parameter, value: str | None) -> None:
    context.meta[ARCH] = value


arch = click.option(
    "--arch",
    type=click.Choice(ARCHES),
    callback=_note_arch,
    expose_value=False,
    help="Cross-compile a C target for this architecture, and run it under qemu.",
)


DEVICE = "opwitness.device"  # Where it keeps that of --device, which the configuration may give.


def _note_device(context: click.Context, _: click.Parameter, value: str | None) -> None:
    if value is not None and not value.strip():
        raise click.BadParameter("is empty; name a device, such as cuda")
    context.meta[DEVICE] = value and value.strip()


_device = click.option(
    "--device",
    metavar="NAME",
    callback=_note_device,
    expose_value=False,
    help="Run the kernel path on this device, such as cuda or one that --import registers.",
)


def target(command: Command) -> Command:
    """Add --target, and --arch and --device, which `session.options_for` reads."""
    return _target(arch(_device(command)))


corpus = folder("--corpus", "corpus_folder", default=DEFAULT_CORPUS, show_default=True)
imports = click.option(
    "--import",
    "imports",
    multiple=True,
    metavar="MODULE_OR_FILE",
    help="Import this first, for the ops and kernels that it registers. May be repeated.",
)
timeout = click.option(
    "--timeout", type=seconds, help="How long one call may take before it is a hang.  [default: 3]"
)
jobs = click.option(
    "--jobs",
    type=click.IntRange(1, 1024),
    default=default_jobs,
    metavar="N",
    help="Processes that run cases.  [default: what the cores and memory allow, up to 8]",
)
fail_on = click.option(
    "--fail-on",
    type=click.Choice(LEVELS, case_sensitive=False),
    default="low",
    show_default=True,
    metavar="PRIORITY",
    help="Fail only on new defects of this priority or a higher one: high, normal or low.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON and nothing else.")


def pass_setup(command: Command) -> Command:
    """Hand the command its --target, --import and --timeout as one `TargetOptions`, `setup`."""

    @wraps(command)
    def run(
        target: str, imports: tuple[str, ...], timeout: float | None = None, **rest: Any
    ) -> Any:
        from opwitness.cli import session

        return command(setup=session.options_for(target, imports, timeout), **rest)

    return run


def setup(command: Command) -> Command:
    """Add --target, --import and --timeout, which the command receives as `setup`."""
    return target(imports(timeout(pass_setup(command))))
