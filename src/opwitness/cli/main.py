"""The `opwitness` command, and the exit status that each way of ending gives."""

import io
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn, TextIO

import click

from opwitness import __version__
from opwitness.cli import (
    cases,
    corpus,
    doctor,
    fuzz,
    gate,
    init,
    listings,
    mutate,
    report,
    selftest,
)
from opwitness.cli.config import configured_defaults
from opwitness.cli.messages import as_line, say, show_error
from opwitness.cli.options import Exit
from opwitness.errors import OpwitnessError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="opwitness")
@click.pass_context
def opwitness(context: click.Context) -> None:
    """Find where tensor kernels, ATen eager and fake inference disagree.

    Exits with 0 if there is no blocking finding, 1 if there is one, 2 if it could not run or
    compared nothing, and 130 if it was interrupted.
    """
    context.default_map = configured_defaults(opwitness)


for command in (
    fuzz.fuzz,
    cases.replay,
    cases.shrink,
    gate.gate,
    corpus.corpus,
    report.report,
    listings.history,
    listings.ops,
    mutate.mutate,
    selftest.selftest,
    init.init,
    doctor.doctor,
):
    opwitness.add_command(command)


def run(arguments: list[str] | None = None) -> int:
    status = _status_of(arguments)
    is_bisecting = "--bisect" in (sys.argv if arguments is None else arguments)
    return Exit.STOP_BISECTING if is_bisecting and status == Exit.ERROR else status


def _status_of(arguments: list[str] | None) -> int:
    try:
        return int(opwitness.main(arguments, "opwitness", standalone_mode=False) or Exit.CLEAN)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        click.UsageError(as_line(error.format_message()), error.ctx).show()
    except click.ClickException as error:
        show_error(error.format_message())
    except (click.Abort, KeyboardInterrupt):
        click.echo("interrupted", err=True)
        return Exit.INTERRUPTED
    except OpwitnessError as error:
        show_error(error.lines[0], error.lines[1:])
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        show_error(f"{place}{error.strerror or error}")
    except Exception:
        # Python's own status for this is 1, which would read as a finding.
        for line in traceback.format_exc().splitlines():
            say(line, err=True)
        show_error("this is a bug in opwitness; please report it")
    return Exit.ERROR


class _Output(io.FileIO):
    """A stream that ignores a broken pipe, so that `| head` does not change the exit status."""

    _has_failed = False  # Python flushes again as it exits, and the error has been shown by then.

    def write(self, data: "ReadableBuffer") -> int:
        try:
            return memoryview(data).nbytes if self._has_failed else super().write(data)
        except BrokenPipeError:
            return memoryview(data).nbytes
        except OSError as error:
            error.filename = self.name
            self._has_failed = True
            raise


def _forgiving(stream: TextIO | None, name: str) -> TextIO:
    if stream is None:  # It was closed when the program started.
        return Path(os.devnull).open("w")
    output = _Output(stream.fileno(), "w", closefd=False)
    output.name = name
    raw = io.BufferedWriter(output)
    # Escape characters that the locale cannot encode, which a note or a path may hold.
    return io.TextIOWrapper(raw, stream.encoding, "backslashreplace", line_buffering=True)


def main() -> NoReturn:
    sys.stdout = _forgiving(sys.stdout, "standard output")
    sys.stderr = _forgiving(sys.stderr, "standard error")
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run())
