"""`opwitness init`."""

import json
import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import click

from opwitness.cli import options
from opwitness.cli.install_source import chosen_source, own_source
from opwitness.cli.messages import say
from opwitness.cli.workflows import repository_of, workflows_for
from opwitness.errors import OpwitnessError
from opwitness.model.target_names import names_a_file
from opwitness.system.files import write_atomically

if TYPE_CHECKING:
    from opwitness.fuzz.generation.op import Op
    from opwitness.model.case import Case

_DEFAULT_OP = "aten.relu.default"
_NO_SOURCE = (
    "CI cannot reach the place that this opwitness came from. Set OPWITNESS in each workflow to a "
    "git URL, a wheel's URL or a path in the repository, as `init --install SOURCE` does."
)
_CONFIGURATION = """\
target = {target}
corpus = "corpus"
{imports}
# How the target is built. Paths are relative to this file. With no flags here, those in
# compile_commands.json or build/compile_commands.json are used.
[c]
{arch}sources = []  # More C and C++ files, or folders of them.
include = []
defines = []
flags = []
link = []
"""


class _Start(NamedTuple):
    """What a project starts with, apart from its configuration and its workflows."""

    target: str  # As the configuration names it.
    files: dict[Path, str]
    advice: str  # What is left to do before the first run.


@click.command()
@click.argument("name", metavar="[OP]", required=False)
@options.folder("--dir", "home", default=".", help="[default: this folder]")
@click.option(
    "--target",
    "existing",
    metavar="T",
    help="Code that you have already, as extension:PATH or c:PATH. No adapter is then written.",
)
@options.arch
@click.option("--cpp", is_flag=True, help="Write the adapter as a C++ file.")
@click.option(
    "--install",
    metavar="SOURCE",
    help="What the workflows install: a git URL, a wheel's URL or a path in the repository.  "
    "[default: where this opwitness came from]",
)
@options.imports
def init(
    name: str | None,
    home: Path,
    existing: str | None,
    cpp: bool,
    install: str | None,
    imports: tuple[str, ...],
) -> None:
    """Set a project up to fuzz its own kernel for OP, which is aten.relu.default if not given.

    Writes the configuration, an adapter, a corpus and CI workflows. No file is overwritten.
    """
    source = chosen_source(install) if install else own_source(repository_of(home))
    arch = click.get_current_context().meta.get(options.ARCH)
    arch = "" if arch in (None, "native") else arch
    if existing:
        start = _for_existing_code(existing, name, home, imports)
    else:
        start = _for_new_kernel(name or _DEFAULT_OP, home, imports, is_cpp=cpp)
    places = [os.path.relpath(each, home) if names_a_file(each) else each for each in imports]
    configuration = _CONFIGURATION.format(
        target=_quoted(start.target),
        imports=f"import = {_quoted(places)}\n" if imports else "",
        arch=f"arch = {_quoted(arch)}\n" if arch else "",
    )
    workflows = workflows_for(home, source, arch)
    files = {home / "opwitness.toml": configuration, **start.files, **workflows}
    if not all(path.exists() for path in workflows):
        say(f"The workflows install {source}." if source else _NO_SOURCE)
    if _is_configured(home / "pyproject.toml"):
        del files[home / "opwitness.toml"]
        also = f", and arch = {_quoted(arch)} in its table c" if arch else ""
        say(f"kept {home / 'pyproject.toml'}; set target = {_quoted(start.target)} there{also}")
    for path, text in files.items():
        is_there = path.exists() or path.is_symlink()
        if not is_there:
            write_atomically(path, text)
        say(f"{'kept' if is_there else 'wrote'} {path}")
    move = f"cd {shlex.quote(str(home))} && " if home != Path() else ""
    click.echo()
    say(f"{start.advice} `{move}opwitness fuzz`.")


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _for_new_kernel(name: str, home: Path, imports: Sequence[str], *, is_cpp: bool) -> _Start:
    from opwitness.fuzz.engine.target_options import TargetOptions
    from opwitness.fuzz.ops.inferred.plain_calls import plain_calls
    from opwitness.fuzz.ops.registry import select_ops
    from opwitness.reports.repro.adapter import adapter_source

    with TargetOptions("torch", tuple(imports)).open() as runner:
        named = select_ops([name], runner.target)
        functional = [op for op in named if not op.schema.writes_result] or named
        usual = [op for op in functional if op.name.endswith((".default", ".Tensor"))]
        op, *others = usual if len(usual) == 1 else functional
        if others:
            listed = ", ".join(each.name for each in functional[:8])
            raise OpwitnessError(f"{name} names several ops; choose one, such as {listed}")
        calls = plain_calls(runner, op)
    adapter = home / "kernels" / f"{_stem(op)}.{'cpp' if is_cpp else 'c'}"
    files = {adapter: adapter_source(op.schema, calls[0].case, calls[0].outputs)}
    files |= _corpus(home, op, [each.case for each in calls], "c:kernels")
    return _Start("c:kernels", files, f"Put your kernel into {adapter}, and run")


def _for_existing_code(target: str, name: str | None, home: Path, imports: Sequence[str]) -> _Start:
    """Builds it, and starts the corpus with a few calls that each of its ops passes."""
    from opwitness.cli import session
    from opwitness.fuzz.ops.inferred.plain_calls import passing_calls
    from opwitness.fuzz.ops.registry import select_ops

    scheme, _, place = target.partition(":")
    if scheme not in ("c", "extension") or not place:
        raise click.UsageError(f"--target must be extension:PATH or c:PATH, and not {target}")
    stored = f"{scheme}:{os.path.relpath(Path(place).expanduser(), home)}"
    files: dict[Path, str] = {}
    try:
        runner = session.options_for(target, imports, None, judges=False).open()
    except OpwitnessError as error:
        if not Path(place).expanduser().exists():
            raise
        for line in error.lines:
            say(line, err=True)
        return _Start(stored, {}, f"{place} does not load yet. Complete the table [c], and run")
    with runner:
        for op in select_ops([name] if name else [], runner.target):
            op.learn(runner)
            files |= _corpus(home, op, passing_calls(runner, op), stored)
    return _Start(stored, files, "Now run")


def _stem(op: "Op") -> str:
    from opwitness.reports.repro.adapter import function_name

    return function_name(op.schema).removeprefix("my_")


def _corpus(home: Path, op: "Op", cases: "Sequence[Case]", target: str) -> dict[Path, str]:
    from opwitness.model.case_file import CaseFile, format_case_file

    stored = (CaseFile(case, op.schema, targets=(target,)) for case in cases)
    return {
        home / "corpus" / f"{_stem(op)}--passes-{at}.json": format_case_file(each)
        for at, each in enumerate(stored, 1)
    }


def _is_configured(pyproject: Path) -> bool:
    text = pyproject.read_text(errors="replace") if pyproject.is_file() else ""
    return bool(re.search(r"^\s*\[tool\.opwitness\b", text, re.MULTILINE))
