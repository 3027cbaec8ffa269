"""The systems that can be put under test, by the name that `--target` gives them."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from opwitness.errors import OpwitnessError, suggestion
from opwitness.kernels_c.build import BUNDLED
from opwitness.kernels_c.options import DEFAULTS, BuildOptions
from opwitness.oracles.loading.imports import NO_IMPORTS, Imports
from opwitness.oracles.targets import plugins
from opwitness.oracles.targets.c import CExecutor
from opwitness.oracles.targets.compilers.executorch_pte.target import load_executorch_pte
from opwitness.oracles.targets.compilers.torch_compile.target import load_torch_compile
from opwitness.oracles.targets.compilers.torch_mlir.target import load_torch_mlir
from opwitness.oracles.targets.executorch.kernels import load_executorch
from opwitness.oracles.targets.fbgemm import load_fbgemm
from opwitness.oracles.targets.python import load_python
from opwitness.oracles.targets.target import Target

# A name that ends in a colon is followed by a place, which its loader receives.
_LOADERS: dict[str, Callable[[str, BuildOptions, Imports], Target]] = {
    "bundled": lambda *_: Target("bundled", CExecutor(BUNDLED)),
    "torch": lambda *_: Target("torch"),
    "executorch": lambda place, *_: load_executorch(place),
    "executorch:": lambda place, *_: load_executorch(place),
    "fbgemm": lambda *_: load_fbgemm(),
    "executorch-pte": lambda place, *_: load_executorch_pte(place),
    "executorch-pte:": lambda place, *_: load_executorch_pte(place),
    "torch-mlir": lambda *_: load_torch_mlir(),
    "compile": lambda place, _, imports: load_torch_compile(place, imports),
    "compile:": lambda place, _, imports: load_torch_compile(place, imports),
    "python:": lambda place, _, imports: load_python(place, imports),
    "c:": lambda place, build, _: Target(f"c:{place}", CExecutor(Path(place).expanduser(), build)),
}


def load_target(name: str, build: BuildOptions = DEFAULTS, imports: Imports = NO_IMPORTS) -> Target:
    target = _load(name, build, imports)
    return replace(target, user_code=imports) if target.user_code is NO_IMPORTS else target


def _load(name: str, build: BuildOptions, imports: Imports) -> Target:
    scheme, colon, place = name.partition(":")
    if f"{scheme}:" in _LOADERS and not place and name not in _LOADERS.keys() - {f"{scheme}:"}:
        raise OpwitnessError(f"the target {name!r} needs a place, as in {scheme}:PATH")
    if scheme + colon in _LOADERS:
        return _LOADERS[scheme + colon](place, build, imports)
    installed = plugins.installed()
    if scheme in installed:
        return plugins.load(installed[scheme], place, build, imports)
    schemes = [*_LOADERS, *installed]
    hint = suggestion(scheme + colon, schemes) or "."
    known = ", ".join(key + "..." * key.endswith(":") for key in schemes)
    raise OpwitnessError(f"unknown target {name!r}{hint} The targets are {known}.")
