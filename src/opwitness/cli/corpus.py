"""`opwitness corpus`."""

import datetime
import json
from pathlib import Path

import click

from opwitness.cli import options
from opwitness.cli.cases import judge_file
from opwitness.cli.gate import gate_corpus, only_ops

_positional_folder = click.argument("folder", metavar="[DIR]", type=options.PATH, required=False)


@click.group()
def corpus() -> None:
    """Keep the folder of cases that the gate runs."""


@corpus.command()
@click.argument("places", metavar="CASE_OR_RUN_DIR...", nargs=-1, required=True, type=options.PATH)
@options.corpus
@options.target
@options.imports
@options.timeout
@click.option("--reason", default="", help="Why these defects are tolerated.")
@click.option("--link", default="", metavar="URL", help="Where they are tracked.")
@click.option(
    "--expires",
    type=click.DateTime(["%Y-%m-%d"]),
    help="The last day on which the gate tolerates them.",
)
@click.option("--regression", is_flag=True, help="Record no defect: the case must pass.")
def add(
    places: tuple[Path, ...],
    corpus_folder: Path,
    target: str,
    imports: tuple[str, ...],
    timeout: float | None,
    reason: str,
    link: str,
    expires: datetime.datetime | None,
    regression: bool,
) -> None:
    """Add cases, or a run's witnesses, with the defects that they show.

    A case that lists no defect under `expect` is run on the target to find out.
    """
    from msgspec.structs import replace

    from opwitness.cli import session
    from opwitness.fuzz.corpus import Corpus, add_case, read_cases, read_corpus, with_expectations

    setup = session.setup_for(target, imports, timeout)
    setup.load_imports()
    given = read_cases(places)
    given.errors |= given.without_record
    given.require_readable()
    kept = read_corpus(corpus_folder) if corpus_folder.exists() else Corpus()
    cases = given.cases
    if regression:
        cases = {path: replace(stored, expect=()) for path, stored in cases.items()}
    elif unjudged := [path for path, stored in cases.items() if not stored.expect]:
        with setup.open() as examiner:
            for path in unjudged:
                findings = judge_file(examiner, path, cases[path])
                seen = [each.shows[0] for each in findings]
                cases[path] = with_expectations(cases[path], seen)
    remarks = {"reason": reason, "link": link, "expires": expires and expires.date()}
    remarks = {key: value for key, value in remarks.items() if value}
    for given_case in cases.values():
        stored = replace(given_case, expect=tuple(replace(e, **remarks) for e in given_case.expect))
        path, changed = add_case(kept, corpus_folder, stored, replace_expectations=regression)
        defects = ", ".join(f"{entry.path} {entry.kind}" for entry in kept.cases[path].expect)
        click.echo(f"{'added' if changed else 'already in'} {path} ({defects or 'must pass'})")
    if not cases:
        click.echo("no cases to add")


@corpus.command()
@_positional_folder
@options.corpus
@options.target
@only_ops
@options.imports
@options.timeout
@options.jobs
def promote(
    folder: Path | None,
    corpus_folder: Path,
    target: str,
    only: tuple[str, ...],
    imports: tuple[str, ...],
    timeout: float | None,
    jobs: int,
) -> None:
    """Turn the recorded defects that the target has fixed into regression cases."""
    from opwitness.fuzz.corpus import forget_defects
    from opwitness.reports.words import printable

    kept, results = gate_corpus(folder or corpus_folder, only, target, imports, timeout, jobs)
    fixed = [result for result in results if result.fixed]
    for result in fixed:
        forget_defects(kept, result.path, result.fixed)
        click.echo(printable(f"promoted {result.path}"))
    if not fixed:
        click.echo("no recorded defect is fixed")
    kept.require_readable()


@corpus.command("list")
@_positional_folder
@options.corpus
@options.as_json
def list_cases(folder: Path | None, corpus_folder: Path, as_json: bool) -> None:
    """List the cases, and the defects that each records."""
    import msgspec

    from opwitness.fuzz.corpus import read_corpus
    from opwitness.reports.words import printable

    kept = read_corpus(folder or corpus_folder)
    if as_json:
        rows = [
            {"case": str(path), "op": each.case.op, "note": each.note, "expect": each.expect}
            for path, each in kept.cases.items()
        ]
        click.echo(json.dumps({"cases": msgspec.to_builtins(rows)}, indent=2))
    else:
        for path, stored in kept.cases.items():
            defects = ", ".join(f"{e.path} {e.kind} on {e.target}" for e in stored.expect)
            click.echo(printable(f"{path}  {stored.case.op}  {defects or 'must pass'}"))
    for reason in kept.without_record.values():
        click.echo(f"warning: {reason}", err=True)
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
def prune(
    folder: Path | None,
    corpus_folder: Path,
    dry_run: bool,
    coverage: bool,
    target: str,
    imports: tuple[str, ...],
) -> None:
    """Remove cases that repeat another, which takes over their notes and recorded defects."""
    from opwitness.cli import session
    from opwitness.fuzz.corpus import find_repeats, merge_repeat, read_corpus
    from opwitness.fuzz.pruning import find_redundant

    examiner = session.setup_for(target, imports, None).open() if coverage else None
    kept = read_corpus(folder or corpus_folder)
    kept.require_readable()
    repeats, removed = find_repeats(kept), "would remove" if dry_run else "removed"
    for repeat, original in repeats.items():
        merge_repeat(kept, repeat, original, dry_run=dry_run)
        click.echo(f"{removed} {repeat}, a repeat of {original}")
    if not repeats:
        click.echo("no case repeats another")
    if examiner:
        with examiner:
            redundant = find_redundant(examiner, kept)
        for path in redundant:
            if not dry_run:
                path.unlink()
            click.echo(f"{removed} {path}, which reaches only what others do")
        click.echo(f"{len(kept.cases) - len(redundant)} of {len(kept.cases)} cases stay")
