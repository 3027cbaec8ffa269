"""`opwitness corpus`."""

import contextlib
import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from opwitness.cli import options
from opwitness.cli.gate import gate_corpus, gate_options
from opwitness.cli.messages import say, warn
from opwitness.cli.options import Exit
from opwitness.errors import OpwitnessError

if TYPE_CHECKING:
    from opwitness.fuzz.corpus.files import Summary
    from opwitness.fuzz.engine.target_options import TargetOptions

_positional_folder = click.argument("folder", metavar="[DIR]", type=options.PATH, required=False)


@click.group()
def corpus() -> None:
    """Keep the folder of cases that the gate runs."""


@corpus.command()
@click.argument("places", metavar="CASE_OR_RUN_DIR...", nargs=-1, required=True, type=options.PATH)
@options.corpus
@options.setup
@click.option("--reason", default="", help="Why these defects are tolerated.")
@click.option("--link", default="", metavar="URL", help="Where they are tracked.")
@click.option(
    "--expires",
    type=click.DateTime(["%Y-%m-%d"]),
    help="The last day on which the gate tolerates them.",
)
@click.option("--regression", is_flag=True, help="Record no defect: the case must pass.")
@click.option("--excuse", is_flag=True, help="Record a defect even in a case that had to pass.")
def add(
    places: tuple[Path, ...],
    corpus_folder: Path,
    setup: "TargetOptions",
    reason: str,
    link: str,
    expires: datetime.datetime | None,
    regression: bool,
    excuse: bool,
) -> Exit:
    """Add cases, or a run's witnesses, with the defects that they show.

    A case that lists no defect under `expect` is run on the target to find out. Exits with 1 if
    one that must pass shows a defect, which is then not recorded.
    """
    from msgspec.structs import replace

    from opwitness.cli import recording
    from opwitness.fuzz.corpus.edits import MustPassError, editing
    from opwitness.fuzz.corpus.files import list_cases

    if regression and excuse:
        raise click.UsageError("--regression and --excuse are opposites")
    setup.load_imports()
    given = list_cases(places)
    given.errors |= given.without_record
    given.require_readable()
    if not given.cases:
        click.echo("no cases to add")
        return Exit.CLEAN
    meant = recording.as_regressions(setup, given) if regression else {}
    if not regression:
        recording.record_what_they_show(setup, given, may_excuse=excuse)
    remarks = {"reason": reason, "link": link, "expires": expires and expires.date()}
    remarks = {key: value for key, value in remarks.items() if value}

    status = Exit.CLEAN
    corpus_folder.mkdir(parents=True, exist_ok=True)
    with editing(corpus_folder) as editor:
        for source, case in given.cases.items():
            summary = replace(case, expect=tuple(replace(e, **remarks) for e in case.expect))
            is_new = not editor.has(summary)
            try:
                if regression:
                    path, changed = editor.add_regression(source, summary, meant[source])
                else:
                    path, changed = editor.add(source, summary, may_excuse=excuse)
            except MustPassError as error:
                say(f"not added: {error}", err=True)
                status = Exit.BLOCKED
                continue
            verb = "added" if is_new else "updated" if changed else "already in"
            say(f"{verb} {path} ({_defects(editor.listing.cases[path])})")
    return status


def _defects(summary: "Summary") -> str:
    return ", ".join(f"{e.path} {e.kind} on {e.target}" for e in summary.expect) or "must pass"


@corpus.command()
@_positional_folder
@options.corpus
@gate_options
def promote(
    folder: Path | None,
    corpus_folder: Path,
    setup: "TargetOptions",
    only: tuple[str, ...],
    jobs: int,
) -> None:
    """Turn the recorded defects that the target has fixed into regression cases."""
    from opwitness.fuzz.corpus.edits import editing

    folder = folder or corpus_folder
    listing, results, _ = gate_corpus(folder, setup, only, jobs)
    fixed = [result for result in results if result.fixed]
    with editing(folder) as editor:
        for result in fixed:
            for path in editor.twins_beside(result.path, listing.cases[result.path]):
                if editor.forget(path, result.fixed):
                    say(f"promoted {path}")
    if not fixed:
        click.echo("no recorded defect is fixed")
    listing.require_readable()


@corpus.command()
@_positional_folder
@options.corpus
@gate_options
def pin(
    folder: Path | None,
    corpus_folder: Path,
    setup: "TargetOptions",
    only: tuple[str, ...],
    jobs: int,
) -> None:
    """Write down which cases the target runs, and just what each recorded defect is.

    It is for cases and records that were written by hand or by an earlier release. The gate then
    fails if the target stops running a case, or if a defect gets worse.
    """
    from opwitness.cli import recording
    from opwitness.fuzz.corpus.edits import editing
    from opwitness.reports.words import plural

    folder = folder or corpus_folder
    listing, results, _ = gate_corpus(folder, setup, only, jobs)
    with setup.open() as runner:
        pinned = list(recording.pinned(runner, results, jobs))
    count = 0
    with editing(folder) as editor:
        for path, records in pinned:
            twins = editor.twins_beside(path, listing.cases[path])
            count += sum(editor.pin(each, runner.target.subject, records) for each in twins)
    click.echo(f"pinned {plural(count, 'case')}")
    listing.require_readable()


@corpus.command("list")
@_positional_folder
@options.corpus
@options.as_json
def list_cases(folder: Path | None, corpus_folder: Path, as_json: bool) -> None:
    """List the cases, and the defects that each records."""
    from opwitness.fuzz.corpus.files import list_corpus
    from opwitness.model.run import format_json

    kept = list_corpus(folder or corpus_folder)
    if as_json:
        fields = ("op", "note", "expect", "targets")
        rows = [
            {"case": str(path)} | {name: getattr(summary, name) for name in fields}
            for path, summary in kept.cases.items()
        ]
        click.echo(format_json({"cases": rows}), nl=False)
    else:
        for path, summary in kept.cases.items():
            say(f"{path}  {summary.op}  {_defects(summary)}")
    for reason in kept.without_record.values():
        warn(reason)
    kept.require_readable()


@corpus.command()
@_positional_folder
@options.corpus
@click.option("--dry-run", is_flag=True, help="Only say what would be removed.")
@click.option(
    "--coverage",
    is_flag=True,
    help="Also remove passing cases without a note that reach no code of their own in a C target.",
)
@options.target
@options.imports
@options.pass_setup
def prune(
    folder: Path | None, corpus_folder: Path, dry_run: bool, coverage: bool, setup: "TargetOptions"
) -> None:
    """Remove cases that repeat another in their folder, which takes over their notes."""
    from opwitness.fuzz.corpus.edits import editing, linked_files
    from opwitness.fuzz.corpus.files import existing
    from opwitness.fuzz.corpus.pruning import find_redundant

    folder, removed = folder or corpus_folder, "would remove" if dry_run else "removed"
    with contextlib.ExitStack() as stack:
        runner = stack.enter_context(setup.open()) if coverage else None
        editor = stack.enter_context(editing(existing(folder)))
        editor.listing.require_readable()
        linked = linked_files(folder, corpus_folder)
        repeats = list(editor.repeats(linked))
        for repeat, original in repeats:
            try:
                editor.merge(repeat, original, dry_run=dry_run)
            except OpwitnessError as error:
                say(f"kept {repeat}, a repeat of {error}")
            else:
                say(f"{removed} {repeat}, a repeat of {original}")
        if not repeats:
            click.echo("no case repeats another in its folder with the same records")
        if runner:
            redundant = find_redundant(runner, editor.listing, linked)
            count = len(editor.listing.cases)
            for path in redundant:
                if not dry_run:
                    path.unlink()
                say(f"{removed} {path}, which reaches only what others do")
            click.echo(f"{count - len(redundant)} of {count} cases stay")
