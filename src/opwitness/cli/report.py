"""`opwitness report`: writes up stored runs."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opwitness.cli import options
from opwitness.cli.messages import warn
from opwitness.reports.formats import FORMATS, format_for

if TYPE_CHECKING:
    from opwitness.model.run import Entry, Run


@click.command()
@click.argument("folders", metavar="RUN_DIR...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--format",
    "form",
    type=click.Choice(FORMATS),
    help="[default: as the suffix of --out says, or else markdown]",
)
@click.option("--out", "out_file", type=options.PATH, metavar="FILE", help="[default: stdout]")
@click.option(
    "--baseline",
    type=options.PATH,
    multiple=True,
    metavar="RUN_DIR",
    help="Say what is fixed, new and unchanged since this run. Repeat it for shards.",
)
@click.option(
    "--target",
    default="bundled",
    metavar="T",
    help="Replay the baseline's witnesses on this.  [default: the later run's target]",
)
@options.imports
@options.timeout
def report(
    folders: tuple[Path, ...],
    form: str | None,
    out_file: Path | None,
    baseline: tuple[Path, ...],
    target: str,
    imports: tuple[str, ...],
    timeout: float | None,
) -> None:
    """Write up one run, or several as one.

    A finding that only the baseline has is called fixed once its witness has been replayed and
    has passed.
    """
    from opwitness.model.run import read_run
    from opwitness.reports.formats.run_files import RunFiles
    from opwitness.reports.store.comparison import compare_runs
    from opwitness.reports.store.merge import merge_runs
    from opwitness.system.files import write_atomically

    home = out_file.parent if out_file else Path()
    folders, baseline = tuple(map(_folder_of, folders)), tuple(map(_folder_of, baseline))
    run = merge_runs({Path(os.path.relpath(each, home)): read_run(each) for each in folders})
    if baseline:
        earlier = merge_runs({each: read_run(each) for each in baseline})
        replay = partial(_replay, run, folders, baseline, target, imports, timeout)
        run = compare_runs(earlier, run, replay)
        if run.comparison and run.comparison.is_of_another_target:
            warn(f"the baseline is a run on {earlier.subject}, and not on {run.subject}")
    text = FORMATS[form or format_for(out_file)].write(run, RunFiles(home, folders))
    if out_file:
        write_atomically(out_file, text)
    else:
        click.echo(text, nl=False)


def _folder_of(place: Path) -> Path:
    return place.parent if place.is_file() and place.name == "run.json" else place


def _replay(
    run: "Run",
    folders: Sequence[Path],
    baseline: Sequence[Path],
    target: str,
    imports: Sequence[str],
    timeout: float | None,
    entries: "Sequence[Entry]",
) -> dict[str, str | None]:
    """By id, why each of the baseline's findings is not fixed, or `None` if it is."""
    from opwitness.model.limits import MAX_FILE_BYTES
    from opwitness.reports import words
    from opwitness.reports.formats.run_files import RunFiles

    files = RunFiles(Path(), baseline)
    witnesses = [(e, text) for e in entries if (text := files.read(e.case, MAX_FILE_BYTES))]
    reasons: dict[str, str | None] = {
        each.id: words.not_replayed("its case file is missing") for each in entries
    }
    if witnesses:  # Only then is torch worth loading.
        from opwitness.cli import session
        from opwitness.cli.baseline import why_not_fixed

        setup = session.options_for(target, imports, timeout)
        reasons |= why_not_fixed(witnesses, run, folders, setup)
    return reasons
