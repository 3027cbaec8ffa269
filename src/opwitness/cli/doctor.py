"""`opwitness doctor`."""

import importlib.metadata
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import click

from opwitness.cli import options
from opwitness.cli.options import Exit
from opwitness.errors import OpwitnessError

# Each extra, with the distribution that shows that it is installed.
_EXTRAS = {
    "executorch": "executorch",
    "fbgemm": "fbgemm-gpu-cpu",
    "dask": "distributed",
    "torch-mlir": "torch-mlir",
}


class Check(NamedTuple):
    name: str
    run: Callable[[], str]  # Returns what it found, or raises an error that says what to do.
    is_needed: bool


@click.command()
@options.target
@options.imports
@options.as_json
def doctor(target: str, imports: tuple[str, ...], as_json: bool) -> Exit:
    """Check the compiler, the sanitizers and the targets, and say how to fix each.

    Exits with 2 if something that --target needs is broken.
    """
    from opwitness.model.run import format_json
    from opwitness.reports.words import printable

    rows = []
    for check in _checks(target, imports):
        try:
            status, detail = "ok", check.run()
        except OpwitnessError as error:
            status, detail = "broken" if check.is_needed else "unavailable", str(error)
        rows.append({"name": check.name, "status": status, "detail": detail})
        if not as_json:
            lines = "\n    ".join(map(printable, detail.splitlines()))
            click.echo(f"{status:12}{printable(check.name)}: {lines}")
    if as_json:
        click.echo(format_json({"checks": rows}), nl=False)
    return Exit.ERROR if any(row["status"] == "broken" for row in rows) else Exit.CLEAN


def _checks(target: str, imports: tuple[str, ...]) -> Iterator[Check]:
    from opwitness.cli import session
    from opwitness.kernels_c import toolchain

    build, scheme = session.options_for(target, imports, None).build, target.partition(":")[0]
    needs_c = scheme in ("bundled", "c")

    def version(compiler: list[str]) -> str:
        return toolchain.version_of(compiler).partition("\n")[0]

    yield Check("torch", _torch, is_needed=True)
    yield Check("C compiler", lambda: version(toolchain.compiler(build.compiler)), needs_c)
    yield Check("C++ compiler", lambda: version(toolchain.cxx_compiler()), scheme == "executorch")
    yield Check("ASan and UBSan", partial(_sanitizers, build.compiler), needs_c)
    yield Check("line numbers", _line_numbers, is_needed=False)
    yield Check(f"target {target}", partial(_target, target, imports), is_needed=True)
    for extra in (each for each in _EXTRAS if each != scheme):
        yield Check(extra, partial(_extra, extra), is_needed=False)


def _torch() -> str:
    from opwitness.oracles.targets.target import Target

    environment = Target("torch").environment
    return f"{environment.versions['torch']} on {environment.cpu}"


def _sanitizers(compiler: str) -> str:
    from opwitness.kernels_c.build import BUNDLED
    from opwitness.kernels_c.options import BuildOptions
    from opwitness.oracles.targets.c import CExecutor

    CExecutor(BUNDLED / "embedding.c", BuildOptions(compiler))
    return "each caught a planted fault"


def _line_numbers() -> str:
    if not (found := shutil.which("addr2line")):
        raise OpwitnessError("findings will have no file and line; install binutils for addr2line")
    return found


def _target(target: str, imports: tuple[str, ...]) -> str:
    from opwitness.cli import session
    from opwitness.fuzz.ops.registry import select_ops
    from opwitness.reports.words import plural

    with session.options_for(target, imports, None).open() as runner:
        found = f"loads, with {plural(len(select_ops((), runner.target)), 'op')} to fuzz"
        checker = runner.target.environment.checker
    return found if checker == "none" else f"{found}; memory is checked by {checker}"


def _extra(extra: str) -> str:
    try:
        version = importlib.metadata.version(_EXTRAS[extra])
    except importlib.metadata.PackageNotFoundError:
        raise OpwitnessError(f"`pip install '.[{extra}]'` installs it from a checkout") from None
    return version if extra in ("dask", "torch-mlir") else f"{version} {_target(extra, ())}"
