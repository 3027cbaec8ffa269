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
from opwitness.oracles.targets.devices.executor import DeviceLauncher, load_ops_on
from opwitness.oracles.targets.executorch.kernels import load_executorch
from opwitness.oracles.targets.extension.target import build_extension, load_extension
from opwitness.oracles.targets.fbgemm import load_fbgemm
from opwitness.oracles.targets.python import ON_THE_CPU, load_python
from opwitness.oracles.targets.target import Target


class Loader(NamedTuple):
    """How to load the target `name`, or `name:PLACE`."""

    name: str
    load: Callable[[str, BuildOptions, Imports], Target]  # Given the place, which may be empty.
    place: Literal["none", "optional", "required"] = "none"
    prelude: Callable[[str, BuildOptions], Prelude] | None = None  # For `--import` to build on.
    on_device: Callable[[str, Imports, str], Target] | None = None  # Given the device too.


def _load_bundled(_: str, build: BuildOptions, imports: Imports) -> Target:
    # Of the user's options, only those that find a cross toolchain apply.
    cross = BuildOptions(build.compiler if build.arch else "", arch=build.arch, runner=build.runner)
    return Target("bundled", CExecutor(BUNDLED, replace(cross, compile_commands="")))


def _load_c(place: str, build: BuildOptions, imports: Imports) -> Target:
    return Target(f"c:{place}", CExecutor(Path(place).expanduser(), build))


def _load_torch_on(_: str, imports: Imports, device: str) -> Target:
    return load_ops_on(device, imports)


def _load_python_on(place: str, imports: Imports, device: str) -> Target:
    return load_python(place, imports, DeviceLauncher(device))


TARGETS = Registry(
    "target",
    [
        Loader("bundled", _load_bundled),
        Loader("torch", lambda *_: Target("torch"), on_device=_load_torch_on),
        Loader("executorch", lambda place, *_: load_executorch(place), "optional"),
        Loader("fbgemm", lambda *_: load_fbgemm()),
        Loader("executorch-pte", lambda place, *_: load_executorch_pte(place), "optional"),
        Loader("torch-mlir", lambda *_: load_torch_mlir()),
        Loader("compile", lambda place, _, imports: load_torch_compile(place, imports), "optional"),
        Loader(
            "python",
            lambda place, _, imports: load_python(place, imports),
            "required",
            on_device=_load_python_on,
        ),
        Loader("c", _load_c, "required"),
        Loader("extension", load_extension, "required", build_extension),
    ],
)


def may_run_on_a_device(name: str) -> bool:
    """Whether it may, as far as its name tells. A plug-in may turn out to be written in C."""
    loader = TARGETS.by_name.get(name.partition(":")[0])
    return not loader or loader.on_device is not None


def not_for_a_device(name: str) -> OpwitnessError:
    takers = "--target torch or python:FILE"
    return OpwitnessError(f"the target {name} runs only on the CPU; --device needs {takers}")


def prelude_of(name: str, build: BuildOptions) -> Prelude | None:
    """The part of a target that must be loaded before the imports."""
    scheme, _, place = name.partition(":")
    loader = TARGETS.by_name.get(scheme)
    return loader.prelude(place, build) if loader and loader.prelude and place else None


def load_target(
    name: str, build: BuildOptions = DEFAULTS, imports: Imports = NO_IMPORTS, device: str = ""
) -> Target:
    target = _load(name, build, imports, device)
    if device and not target.capabilities.device:
        raise not_for_a_device(name)
    if target.executor and not target.executor.origin:
        raise OpwitnessError(f"the executor of {name!r} has no `origin`, which its repros need")
    return replace(target, user_code=imports) if target.user_code is NO_IMPORTS else target


def _load(name: str, build: BuildOptions, imports: Imports, device: str) -> Target:
    scheme, colon, place = name.partition(":")
    loader = TARGETS.by_name.get(scheme)
    if loader and (loader.place != "none" or not colon):
        if not place and (colon or loader.place == "required"):
            raise OpwitnessError(f"the target {name!r} needs a place, as in {scheme}:PATH")
        if device and loader.on_device:
            return loader.on_device(place, imports, device)
        return loader.load(place, build, imports)
    installed = plugins.installed()
    if scheme in installed:
        launcher = DeviceLauncher(device) if device else ON_THE_CPU
        return plugins.load(installed[scheme], place, build, imports, launcher)
    forms = {"none": "", "optional": "[:...]", "required": ":..."}
    hint = suggestion(scheme, [*TARGETS.by_name, *installed]) or "."
    known = ", ".join([*(each.name + forms[each.place] for each in TARGETS), *installed])
    raise OpwitnessError(f"unknown target {name!r}{hint} The targets are {known}.")
