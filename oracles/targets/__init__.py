"""The systems that can be put under test, by the name that `--target` gives them."""

from collections.abc import Callable
from pathlib import Path

from opwitness.errors import OpwitnessError, suggestion
from opwitness.kernels_c.build import BUNDLED
from opwitness.oracles.targets.base import Target
from opwitness.oracles.targets.c import CKernels
from opwitness.oracles.targets.executorch import load_executorch
from opwitness.oracles.targets.python import PythonKernels

# A name that ends in a colon is followed by a place, which its loader receives.
_LOADERS: dict[str, Callable[[str], Target]] = {
    "bundled": lambda _: Target("bundled", CKernels(BUNDLED)),
    "torch": lambda _: Target("torch"),
    "executorch": load_executorch,
    "executorch:": load_executorch,
    "python:": lambda place: Target(f"python:{place}", PythonKernels(place)),
    "c:": lambda place: Target(f"c:{place}", CKernels(Path(place).expanduser())),
}


def load_target(name: str) -> Target:
    scheme, colon, place = name.partition(":")
    if f"{scheme}:" in _LOADERS and not place and name not in _LOADERS.keys() - {f"{scheme}:"}:
        raise OpwitnessError(f"the target {name!r} needs a place, as in {scheme}:PATH")
    if scheme + colon not in _LOADERS:
        hint = suggestion(scheme + colon, _LOADERS) or "."
        known = ", ".join(key + "PATH" * key.endswith(":") for key in _LOADERS)
        raise OpwitnessError(f"unknown target {name!r}{hint} The targets are {known}.")
    return _LOADERS[scheme + colon](place)
