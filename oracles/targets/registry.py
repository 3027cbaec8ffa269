"""The systems that can be put under test, by the name that `--target` gives them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from opwitness.errors import OpwitnessError, suggestion
from opwitness.kernels_c.build import BUNDLED
from opwitness.kernels_c.options import DEFAULTS, BuildOptions
from opwitness.model.registry import Registry
from opwitness.oracles.loading.imports import NO_IMPORTS, Imports, Prelude
from opwitness.oracles.targets import plugins
from opwitness.oracles.targets.c import CExecutor
from opwitness.oracles.targets.compilers.executorch_pte.target import load_executorch_pte
from opwitness.oracles.targets.compilers.torch_compile.target import load_torch_compile
from opwitness.oracles.targets.compilers.torch_mlir.target import load_torch_mlir
from opwitness.oracles.targets.executorch.kernels import load_executorch
from opwitness.oracles.targets.extension.target import build_extension, load_extension
from opwitness.oracles.targets.fbgemm import load_fbgemm
from opwitness.oracles.targets.python import load_python
from opwitness.oracles.targets.target import Target


class Loader(NamedTuple):
    """How to load the target `name`, or `name:PLACE`."""

    name: str
    load: Callable[[str, BuildOptions, Imports], Target]  # Given the place, which may be empty.
    place: Literal["none", "optional", "required"] = "none"
    prelude: Callable[[str, BuildOptions], Prelude] | None = None  # For `--import` to build on.


def _load_bundled(_: str, build: BuildOptions, imports: Imports) -> Target:
    # Of the user's options, only those that find a cross toolchain apply.
    cross = BuildOptions(build.compiler if build.arch else "", arch=build.arch, runner=build.runner)
    return Target("bundled", CExecutor(BUNDLED, replace(cross, compile_commands="")))


def _load_c(place: str, build: BuildOptions, imports: Imports) -> Target:
    return Target(f"c:{place}", CExecutor(Path(place).expanduser(), build))


TARGETS = Registry(
    "target",
    [
        Loader("bundled", _load_bundled),
        Loader("torch", lambda *_: Target("torch")),
        Loader("executorch", lambda place, *_: load_executorch(place), "optional"),
        Loader("fbgemm", lambda *_: load_fbgemm()),
        Loader("executorch-pte", lambda place, *_: load_executorch_pte(place), "optional"),
        Loader("torch-mlir", lambda *_: load_torch_mlir()),
        Loader("compile", lambda place, _, imports: load_torch_compile(place, imports), "optional"),
        Loader("python", lambda place, _, imports: load_python(place, imports), "required"),
        Loader("c", _load_c, "required"),
        Loader("extension", load_extension, "required", build_extension),
    ],
)


def prelude_of(name: str, build: BuildOptions) -> Prelude | None:
    """The part of a target that must be loaded before the imports."""
    scheme, _, place = name.partition(":")
    loader = TARGETS.by_name.get(scheme)
    return loader.prelude(place, build) if loader and loader.prelude and place else None


def load_target(name: str, build: BuildOptions = DEFAULTS, imports: Imports = NO_IMPORTS) -> Target:
    target = _load(name, build, imports)
    if target.executor and not target.executor.origin:
        raise OpwitnessError(f"the executor of {name!r} has no `origin`, which its repros need")
    return replace(target, user_code=imports) if target.user_code is NO_IMPORTS else target


def _load(name: str, build: BuildOptions, imports: Imports) -> Target:
    scheme, colon, place = name.partition(":")
    loader = TARGETS.by_name.get(scheme)
    if loader and (loader.place != "none" or not colon):
        if not place and (colon or loader.place == "required"):
            raise OpwitnessError(f"the target {name!r} needs a place, as in {scheme}:PATH")
        return loader.load(place, build, imports)
    installed = plugins.installed()
    if scheme in installed:
        return plugins.load(installed[scheme], place, build, imports)
    forms = {"none": "", "optional": "[:...]", "required": ":..."}
    hint = suggestion(scheme, [*TARGETS.by_name, *installed]) or "."
    known = ", ".join([*(each.name + forms[each.place] for each in TARGETS), *installed])
    raise OpwitnessError(f"unknown target {name!r}{hint} The targets are {known}.")
