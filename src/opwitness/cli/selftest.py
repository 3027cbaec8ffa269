"""`opwitness selftest`."""

import secrets
import statistics
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from opwitness.cli import options
from opwitness.cli.options import Exit
from opwitness.errors import OpwitnessError, suggestion

if TYPE_CHECKING:
    from opwitness.fuzz.selftest.planting import Attempt

_LOWERING_IS_SLOWER = 4


@click.command()
@click.argument("names", metavar="[NAME]...", nargs=-1)
@click.option(
    "--time",
    "limit",
    type=options.seconds,
    default=30,
    show_default=True,
    help="For each defect; four times as long for the two that need a lowering stack.",
)
@click.option("--seed", "chosen_seed", type=int, metavar="N", help="[default: a fresh one]")
@options.jobs
@options.folder("--out", "witness_folder", help="Save each witness here.")
@options.as_json
def selftest(
    names: tuple[str, ...],
    limit: float,
    chosen_seed: int | None,
    jobs: int,
    witness_folder: Path | None,
    as_json: bool,
) -> Exit:
    """Plant known defects in copies of the bundled kernels, and search for each from scratch.

    It shows that the compiler, the sanitizers and the search really detect on this machine, and
    exits with 1 if a defect is missed. NAME picks the defects whose names contain it.
    """
    from opwitness.fuzz.engine.scheduler import Budget
    from opwitness.fuzz.selftest.defects import DEFECTS, Defect
    from opwitness.fuzz.selftest.live import LIVE_DEFECTS, LiveDefect
    from opwitness.fuzz.selftest.planting import search_for_defect
    from opwitness.model.run import format_json
    from opwitness.oracles import startup

    every = [defect.name for defect in (*DEFECTS, *LIVE_DEFECTS)]
    for name in names:
        if not any(name in each for each in every):
            raise OpwitnessError(f"no defect is named {name!r}{suggestion(name, every)}")
    wanted = [each for each in every if not names or any(name in each for name in names)]
    chosen: list[Defect | LiveDefect] = [each for each in DEFECTS if each.name in wanted]
    for live in (each for each in LIVE_DEFECTS if each.name in wanted):
        if live.is_installed:
            chosen.append(live)
        else:
            click.echo(f"{live.name} is left out: it needs {live.package}", err=True)
    if not chosen:
        raise OpwitnessError("none of those defects can be searched for here")
    seed = secrets.randbits(32) if chosen_seed is None else chosen_seed
    startup.prepare()

    say = partial(click.echo, err=as_json)
    rows = []
    width = max(map(len, every))
    say(f"{'defect':{width}}  {'found as':23}{'seconds':>8}{'elements':>10}")
    for defect in chosen:
        seconds = limit * (_LOWERING_IS_SLOWER if isinstance(defect, LiveDefect) else 1)
        attempt = search_for_defect(defect, Budget(seed, seconds, jobs=jobs))
        rows.append(row := _row(attempt))
        outcome = f"{defect.path} {defect.kind}" if row["found"] else "MISSED"
        figures = f"{row['seconds']:8.1f}{row['elements'] if row['found'] else '-':>10}"
        say(f"{defect.name:{width}}  {outcome:23}{figures}")
        if witness_folder:
            _save(attempt, witness_folder)
    found = sum(row["found"] for row in rows)
    median = statistics.median(row["seconds"] for row in rows)
    say(f"Found {found} of {len(rows)} with seed {seed}; median {median:.1f} s.")
    if as_json:
        click.echo(format_json({"seed": seed, "defects": rows}), nl=False)
    return Exit.CLEAN if found == len(rows) else Exit.BLOCKED


def _row(attempt: "Attempt") -> dict[str, Any]:
    defect, finding = attempt.defect, attempt.finding
    return {
        "name": defect.name,
        "description": defect.description,
        "op": defect.op,
        "found": finding is not None,
        "path": defect.path,
        "kind": defect.kind,
        "seconds": round(attempt.seconds, 2),
        "elements": finding and finding.case.elements,
        "trigger": finding and finding.trigger,
        "diagnosis": finding.diagnosis if finding else (),
    }


def _save(attempt: "Attempt", folder: Path) -> None:
    """As a regression case: the unedited kernels must pass it."""
    from opwitness.model.case_file import CaseFile, format_case_file
    from opwitness.system.files import write_atomically

    if finding := attempt.finding:
        note = f"Guards against: {attempt.defect.description}. That {finding.trigger}."
        text = format_case_file(CaseFile(finding.case, finding.schema, note))
        write_atomically(folder / f"{attempt.defect.name}.json", text)
