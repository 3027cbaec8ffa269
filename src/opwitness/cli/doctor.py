"""`opwitness doctor`."""

import shutil
import sysconfig
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import click

from opwitness.cli import options
from opwitness.cli.messages import say
from opwitness.cli.options import Exit
from opwitness.errors import OpwitnessError
from opwitness.kernels_c import toolchain
from opwitness.kernels_c.architectures import ARCHITECTURES
from opwitness.kernels_c.options import BuildOptions
from opwitness.system import capacity, extras
from opwitness.system.host import describe_host
from opwitness.system.memory import free_memory


class Check(NamedTuple):
    name: str
    run: Callable[[], str]  # Returns what it found, or raises an error that says what to do.
    is_needed: bool
    is_vital: bool = False  # The checks after it cannot run without it.


@click.command()
@options.target
@options.imports
@options.as_json
def doctor(target: str, imports: tuple[str, ...], as_json: bool) -> Exit:
    """Check the host, the compiler, the sanitizers and the targets, and say how to fix each.

    Exits with 2 if something that --target needs is broken.
    """
    from opwitness.model.run import format_json

    rows = []
    for check in _checks(target, imports):
        try:
            status, lines = "ok", [check.run()]
        except OpwitnessError as error:
            status, lines = "broken" if check.is_needed else "unavailable", list(error.lines)
        rows.append({"name": check.name, "status": status, "detail": "\n".join(lines)})
        if not as_json:
            say(f"{status:12}{check.name}: {lines[0]}")
            for line in lines[1:]:
                say(f"    {line}")
        if status == "broken" and check.is_vital:
            break
    if as_json:
        click.echo(format_json({"checks": rows}), nl=False)
    return Exit.ERROR if any(row["status"] == "broken" for row in rows) else Exit.CLEAN


def _checks(target: str, imports: tuple[str, ...]) -> Iterator[Check]:
    yield Check("host", describe_host, is_needed=True, is_vital=True)
    yield Check("cores and memory", _capacity, is_needed=True, is_vital=True)
    yield Check("torch", _torch, is_needed=True, is_vital=True)
    from opwitness.cli import session
    from opwitness.reports.store.history_schema import require_recent_sqlite

    build, scheme = session.options_for(target, imports, None).build, target.partition(":")[0]
    needs_c, compiler = scheme in ("bundled", "c", "extension") and not build.arch, build.compiler
    native = "" if build.arch else compiler

    def version(compiler: list[str]) -> str:
        return toolchain.version_of(compiler).partition("\n")[0]

    yield Check("C compiler", lambda: version(toolchain.compiler(native)), needs_c)
    needs_cpp = scheme in ("executorch", "extension")
    yield Check("C++ compiler", lambda: version(toolchain.cxx_compiler()), needs_cpp)
    yield Check("ASan and UBSan", partial(_sanitizers, native), needs_c)
    yield Check("torch's headers", _torch_headers, scheme == "extension")
    yield Check("Python's headers", _python_headers, is_needed=False)
    for arch in ARCHITECTURES:
        own = build if arch == build.arch else BuildOptions()
        yield Check(f"--arch {arch}", partial(_cross_tools, arch, own), arch == build.arch)
    yield Check("line numbers", _line_numbers, is_needed=False)
    yield Check("SQLite", require_recent_sqlite, is_needed=False)
    yield Check(f"target {target}", partial(_target, target, imports), is_needed=True)
    for extra in (each for each in extras.EXTRAS if each != scheme):
        yield Check(extra, partial(_extra, extra), is_needed=False)


def _capacity() -> str:
    from opwitness.reports.words import plural

    free, least = free_memory() >> 20, capacity.PROCESS_BYTES >> 20
    if free < least:
        raise OpwitnessError(
            f"{free:,} MiB of memory is free, and even one job needs about {least:,} MiB, so the "
            "system would kill it; free some, or raise the container's limit"
        )
    cores, jobs = plural(capacity.usable_cores(), "core"), capacity.default_jobs()
    return f"{cores} and {free:,} MiB are free to use, so --jobs is {jobs} by default"


def _torch() -> str:
    try:
        import torch  # noqa: F401
    except (ImportError, OSError) as error:
        raise OpwitnessError(f"it does not load: {error}") from None
    from opwitness.oracles.targets.target import Target

    environment = Target("torch").environment
    return f"{environment.versions['torch']} on {environment.cpu}"


def _sanitizers(compiler: str) -> str:
    from opwitness.kernels_c import asan_start
    from opwitness.kernels_c.build import BUNDLED
    from opwitness.oracles.targets.c import CExecutor

    runtimes = toolchain.sanitizer_runtimes(toolchain.compiler(compiler), with_cpp=False)
    asan_start.require_steady_start(runtimes)
    CExecutor(BUNDLED / "embedding.c", BuildOptions(compiler, compile_commands=""))
    return "each caught a planted fault"


def _torch_headers() -> str:
    from opwitness.oracles.targets.extension.loading import TORCH

    if not (TORCH / "include/torch/library.h").is_file():
        raise OpwitnessError(f"{TORCH} has none, so no extension can be built; install a wheel")
    return "an extension can be built against them"


def _python_headers() -> str:
    if not Path(sysconfig.get_path("include"), "Python.h").is_file():
        raise OpwitnessError("an extension that uses pybind11 needs them; install python3-dev")
    return "an extension can use pybind11"


def _cross_tools(name: str, build: BuildOptions) -> str:
    arch = ARCHITECTURES[name]
    program = arch.compiler(build.compiler)
    toolchain.sanitizer_runtimes(program, with_cpp=False)
    version = toolchain.version_of(program).partition("\n")[0]
    return f"{version}, and {arch.runner(build.runner, program)[0]} to run its programs"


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
    version = extras.installed_version(extra)
    if version is None:
        raise OpwitnessError(extras.how_to_install(extra))
    found = (
        version if extra in ("dask", "torch-mlir", "triton") else f"{version} {_target(extra, ())}"
    )
    return ". ".join(filter(None, (found, extras.mismatch(extra))))
