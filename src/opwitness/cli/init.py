"""`opwitness init`."""

import json
import os
import re
import shlex
from pathlib import Path

import click

from opwitness.cli import options
from opwitness.cli.install_source import chosen_source, own_source
from opwitness.cli.messages import say
from opwitness.cli.workflows import repository_of, workflows_for
from opwitness.errors import OpwitnessError
from opwitness.model.target_names import names_a_file
from opwitness.system.files import write_atomically

_DEFAULT_OP = "aten.relu.default"
_NO_SOURCE = (
    "CI cannot reach the place that this opwitness came from. Set OPWITNESS in each workflow to a "
    "git URL, a wheel's URL or a path in the repository, as `init --install SOURCE` does."
)
_CONFIGURATION = """\
target = "c:kernels"
corpus = "corpus"
{imports}
# How `kernels/` is built. Paths are relative to this file.
[c]
sources = []  # More C and C++ files, or folders of them.
include = []
defines = []
flags = []
link = []
"""


@click.command()
@click.argument("name", metavar="[OP]", default=_DEFAULT_OP)
@options.folder("--dir", "home", default=".", help="[default: this folder]")
@click.option("--cpp", is_flag=True, help="Write the adapter as a C++ file.")
@click.option(
    "--install",
    metavar="SOURCE",
    help="What the workflows install: a git URL, a wheel's URL or a path in the repository.  "
    "[default: where this opwitness came from]",
)
@options.imports
def init(name: str, home: Path, cpp: bool, install: str | None, imports: tuple[str, ...]) -> None:
    """Set a project up to fuzz its own kernel for OP, which is aten.relu.default if not given.

    Writes the configuration, an adapter, a corpus and CI workflows. No file is overwritten.
    """
    from opwitness.cli import session
    from opwitness.fuzz.ops.inferred.plain_calls import plain_calls
    from opwitness.fuzz.ops.registry import select_ops
    from opwitness.model.case_file import CaseFile, format_case_file
    from opwitness.reports.repro.adapter import adapter_source, function_name

    source = chosen_source(install) if install else own_source(repository_of(home))
    with session.options_for("torch", imports, None, judges=False).open() as runner:
        named = select_ops([name], runner.target)
        functional = [op for op in named if not op.schema.writes_result] or named
        usual = [op for op in functional if op.name.endswith((".default", ".Tensor"))]
        op, *others = usual if len(usual) == 1 else functional
        if others:
            listed = ", ".join(each.name for each in functional[:8])
            raise OpwitnessError(f"{name} names several ops; choose one, such as {listed}")
        calls = plain_calls(runner, op)

    stem = function_name(op.schema).removeprefix("my_")
    adapter = home / "kernels" / f"{stem}.{'cpp' if cpp else 'c'}"
    places = [os.path.relpath(each, home) if names_a_file(each) else each for each in imports]
    listed = f"import = {json.dumps(places, ensure_ascii=False)}\n" if imports else ""
    files = {
        home / "opwitness.toml": _CONFIGURATION.format(imports=listed),
        adapter: adapter_source(op.schema, calls[0].case, calls[0].outputs),
    }
    for at, each in enumerate(calls, 1):
        stored = CaseFile(each.case, op.schema, targets=("c:kernels",))
        files[home / "corpus" / f"{stem}--passes-{at}.json"] = format_case_file(stored)
    workflows = workflows_for(home, source)
    files |= workflows
    if not all(path.exists() for path in workflows):
        say(f"The workflows install {source}." if source else _NO_SOURCE)
    if _is_configured(home / "pyproject.toml"):
        del files[home / "opwitness.toml"]
        say(f'kept {home / "pyproject.toml"}; set target = "c:kernels" there')
    for path, text in files.items():
        is_there = path.exists() or path.is_symlink()
        if not is_there:
            write_atomically(path, text)
        say(f"{'kept' if is_there else 'wrote'} {path}")
    move = f"cd {shlex.quote(str(home))} && " if home != Path() else ""
    click.echo()
    say(f"Put your kernel into {adapter}, and run `{move}opwitness fuzz`.")


def _is_configured(pyproject: Path) -> bool:
    text = pyproject.read_text(errors="replace") if pyproject.is_file() else ""
    return bool(re.search(r"^\s*\[tool\.opwitness\b", text, re.MULTILINE))
