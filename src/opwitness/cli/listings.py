"""`opwitness report` and `opwitness ops`: commands that run no case."""

import os
from pathlib import Path

import click

from opwitness.cli import options


@click.command()
@click.argument("folders", metavar="RUN_DIR...", nargs=-1, required=True, type=options.PATH)
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "json"]),
    default="markdown",
    show_default=True,
)
@click.option("--out", "out_file", type=options.PATH, metavar="FILE", help="[default: stdout]")
def report(folders: tuple[Path, ...], form: str, out_file: Path | None) -> None:
    """Write up one run, or several as one."""
    from opwitness.model.run import format_json, read_run
    from opwitness.reports.markdown import format_markdown
    from opwitness.reports.merge import merge_runs
    from opwitness.system.files import write_atomically

    home = out_file.parent if out_file else Path()
    folders = tuple(each.parent if each.name == "run.json" else each for each in folders)
    run = merge_runs({Path(os.path.relpath(each, home)): read_run(each) for each in folders})
    text = format_json(run) if form == "json" else format_markdown(run)
    if out_file:
        write_atomically(out_file, text)
    else:
        click.echo(text, nl=False)


@click.command()
@click.argument("names", metavar="[OP]...", nargs=-1)
@options.target
@options.imports
@options.as_json
def ops(names: tuple[str, ...], target: str, imports: tuple[str, ...], as_json: bool) -> None:
    """List the ops that the target has, with their sets and rules."""
    from opwitness.cli import session
    from opwitness.fuzz.ops import kernels_left_out, select_ops
    from opwitness.model.run import format_json
    from opwitness.reports.words import plural, printable

    loaded = session.open_examiner(target, imports, None).target
    chosen, left_out = select_ops(names, loaded), {} if names else kernels_left_out(loaded)
    rules = {op.name: [rule.name for rule in op.semantics.rules if rule.enforced] for op in chosen}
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
