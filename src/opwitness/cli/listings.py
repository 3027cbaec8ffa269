"""`opwitness report`, `history` and `ops`: commands that run no case."""

import os
from pathlib import Path

import click

from opwitness.cli import options
from opwitness.errors import OpwitnessError
from opwitness.reports.formats import FORMATS


@click.command()
@click.argument("folders", metavar="RUN_DIR...", nargs=-1, required=True, type=options.PATH)
@click.option("--format", "form", type=click.Choice(FORMATS), default="markdown", show_default=True)
@click.option("--out", "out_file", type=options.PATH, metavar="FILE", help="[default: stdout]")
@click.option(
    "--baseline",
    type=options.PATH,
    multiple=True,
    metavar="RUN_DIR",
    help="Say what is fixed, new and unchanged since this run. Repeat it for shards.",
)
def report(
    folders: tuple[Path, ...], form: str, out_file: Path | None, baseline: tuple[Path, ...]
) -> None:
    """Write up one run, or several as one."""
    from opwitness.model.run import read_run
    from opwitness.reports.formats.run_files import RunFiles
    from opwitness.reports.store.merge import compare_runs, merge_runs
    from opwitness.system.files import write_atomically

    home = out_file.parent if out_file else Path()
    folders = tuple(each.parent if each.name == "run.json" else each for each in folders)
    run = merge_runs({Path(os.path.relpath(each, home)): read_run(each) for each in folders})
    if baseline:
        run = compare_runs(merge_runs({each: read_run(each) for each in baseline}), run)
    text = FORMATS[form].write(run, RunFiles(home, folders))
    if out_file:
        write_atomically(out_file, text)
    else:
        click.echo(text, nl=False)


@click.command()
@click.argument(
    "history_file", metavar="[FILE]", type=options.PATH, default=options.DEFAULT_HISTORY
)
@options.as_json
def history(history_file: Path, as_json: bool) -> None:
    """List every finding that runs have recorded, with its state and when it was seen."""
    from opwitness.model.run import format_json
    from opwitness.reports.store.history import read_records
    from opwitness.reports.words import printable

    if not history_file.is_file():
        raise OpwitnessError(f"{history_file}: no such history; `fuzz --history FILE` keeps one")
    records = read_records(history_file)
    if as_json:
        click.echo(format_json({"findings": records}), nl=False)
        return
    for each in records:
        symptom, seen = each.symptom, f"{each.first_seen[:10]} to {each.last_seen[:10]}"
        what = f"{symptom.path} {symptom.kind} in {symptom.op} on {each.target}"
        click.echo(printable(f"{each.id}  {each.state:11}  {seen}  {what}"))


@click.command()
@click.argument("names", metavar="[OP]...", nargs=-1)
@options.target
@options.imports
@options.as_json
def ops(names: tuple[str, ...], target: str, imports: tuple[str, ...], as_json: bool) -> None:
    """List the ops that the target has, with their sets and rules."""
    from opwitness.cli import session
    from opwitness.fuzz.ops.registry import kernels_left_out, select_ops
    from opwitness.model.run import format_json
    from opwitness.reports.words import plural, printable

    loaded = session.options_for(target, imports, None).open().target
    chosen, left_out = select_ops(names, loaded), {} if names else kernels_left_out(loaded)
    rules = {op.name: [rule.name for rule in op.spec.rules if rule.enforced] for op in chosen}
    if as_json:
        rows = [{"name": op.name, "sets": op.sets, "rules": rules[op.name]} for op in chosen]
        click.echo(format_json({"ops": rows, "left_out": left_out}), nl=False)
        return
    width = max(map(len, rules))
    for op in chosen:
        sets = " ".join(f"@{name}" for name in op.sets)
        click.echo(f"{op.name:{width}}  {plural(len(rules[op.name]), 'rule'):>8}  {sets}")
        for rule in rules[op.name] if names else ():
            click.echo(f"    {rule}")
    for reason in dict.fromkeys(left_out.values()):
        kernels = ", ".join(name for name, why in left_out.items() if why == reason)
        click.echo(f"\nLeft out, since {reason}: {printable(kernels)}")
