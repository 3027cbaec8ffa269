"""The `executorch-pte` targets: a whole program in the real runtime, with or without a delegate."""

import re

from opwitness.errors import OpwitnessError, suggestion
from opwitness.kernels_c.executorch.installation import find_installation
from opwitness.kernels_c.executorch.kernel_log import UNSUPPORTED
from opwitness.oracles.targets.base import Target
from opwitness.oracles.targets.lowered.kernels import LoweredKernels
from opwitness.oracles.targets.lowered.stack import Failure, Stack, first_line
from opwitness.oracles.user_code import import_quietly

_STAGES = ("export", "to_edge", "serialization", "loading", "execution")
_DELEGATES = ("xnnpack",)
_LACKING = re.compile(
    r"NotImplemented|not in Core ATen opset|not Aten Canonical|mismatched dtypes"
    r"|Missing out variant|Missing operator|[Uu]nsupported|not (yet )?support"
    r"|GuardOnDataDependent|Cannot evaluate the shape upper bound"
)
_LOGGED = re.compile(r"^\[([\w.]+:\d+)\] (.*)", re.MULTILINE)


def _explain(failure: Failure) -> str | None:
    if failure.stage == "export" or _LACKING.search(failure.error + failure.printed):
        return None
    logged = [text for place, text in _LOGGED.findall(failure.printed) if "cpuinfo" not in place]
    if not logged:
        return first_line(failure.error.rpartition("Error: ")[2] or failure.error)
    return None if UNSUPPORTED.search(logged[0]) else logged[0]


def load_executorch_pte(delegate: str) -> Target:
    if delegate.startswith("vulkan"):
        raise OpwitnessError("opwitness cannot run the Vulkan delegate yet; xnnpack works")
    if delegate not in ("", *_DELEGATES):
        hint = suggestion(delegate, _DELEGATES) or f"; the delegates are {', '.join(_DELEGATES)}"
        raise OpwitnessError(f"executorch-pte has no delegate {delegate!r}{hint}")
    version = find_installation(None).version
    import_quietly("opwitness.oracles.stacks.pte")
    stack = Stack(
        "pte",
        _STAGES,
        _explain,
        {delegate: True} if delegate else {},
        lowerings=("frozen", "trainable"),
        layouts=("contiguous", "channels-last"),
        first_unforkable="loading",
        shrinking_budget=25,
    )
    name = f"executorch-pte:{delegate}".removesuffix(":")
    return Target(name, LoweredKernels(stack), versions={"executorch": version})
