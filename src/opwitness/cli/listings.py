"""`opwitness history` and `ops`: commands that run no case."""

from pathlib import Path

import click

from opwitness.cli import options
from opwitness.errors import OpwitnessError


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
    """List the ops that the target has, with their sets and rules, and how each is reached."""
    from opwitness.cli import session
    from opwitness.fuzz.ops.registry import (
        how_reached,
        kernels_left_out,
        overloads_left_out,
        select_ops,
    )
    from opwitness.model.run import format_json
    from opwitness.reports.words import plural, printable

    loaded = session.options_for(target, imports, None, judges=False).open().target
    chosen, left_out = select_ops(names, loaded), {} if names else kernels_left_out(loaded)
    left_out |= overloads_left_out(names, loaded)
    rules = {op.name: [rule.name for rule in op.spec.rules if rule.enforced] for op in chosen}
    if as_json:
        rows = [
            {
                "name": op.name,
                "sets": op.sets,
                "rules": rules[op.name],
                "reached": how_reached(op.name),
            }
            for op in chosen
        ]
        click.echo(format_json({"ops": rows, "left_out": left_out}), nl=False)
        return
    width = max(map(len, rules))
    for op in chosen:
        sets = " ".join(f"@{name}" for name in op.sets)
        about = "  ".join(filter(None, [sets, f"({how_reached(op.name)})"]))
        click.echo(f"{op.name:{width}}  {plural(len(rules[op.name]), 'rule'):>8}  {about}")
        for rule in rules[op.name] if names else ():
            click.echo(f"    {rule}")
    for reason in dict.fromkeys(left_out.values()):
        kernels = ", ".join(name for name, why in left_out.items() if why == reason)
        click.echo(f"\nLeft out, since {reason}: {printable(kernels)}")
