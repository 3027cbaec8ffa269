"""The `executorch-pte` targets: a whole program in the real runtime, with or without a delegate."""

import contextlib
import ctypes
import functools
import re
from dataclasses import replace
from pathlib import Path

from opwitness.errors import OpwitnessError, suggestion
from opwitness.kernels_c.executorch.installation import find_installation
from opwitness.kernels_c.executorch.kernel_log import UNSUPPORTED
from opwitness.model.outcome import Status
from opwitness.oracles.loading.user_code import import_quietly
from opwitness.oracles.targets.compilers.executor import CompilerExecutor
from opwitness.oracles.targets.compilers.executorch_pte import vulkan_log
from opwitness.oracles.targets.compilers.stack import Failure, Stack, first_line
from opwitness.oracles.targets.target import Target
from opwitness.system import extras

_STAGES = ("export", "to_edge", "serialization", "loading", "execution")
_DELEGATES = ("xnnpack", "vulkan")
_VULKAN_OPS_MODULE = "executorch.backends.vulkan.custom_ops_lib"
_VULKAN_PATTERNS_MODULE = "executorch.backends.vulkan.patterns"
_VULKAN_OPS = frozenset({"et_vk.embedding_q4gsw.default"})
_LACKING = re.compile(
    r"NotImplemented|not in Core ATen opset|not Aten Canonical|mismatched dtypes"
    r"|Missing out variant|Missing operator|[Uu]nsupported|not (yet )?support"
    r"|GuardOnDataDependent|Cannot evaluate the shape upper bound"
    r"|should be contiguous or channels-last"
)
_THROWN = re.compile(r"Exception raised from \S+ at \S*/([\w.]+:\d+): (.*)")
_LOGGED = re.compile(r"^\[([\w.]+:\d+)\] (.*)", re.MULTILINE)


def _explain(failure: Failure) -> str | None:
    if failure.stage == "export" or _LACKING.search(failure.error + failure.printed):
        return None
    logged = [text for place, text in _LOGGED.findall(failure.printed) if "cpuinfo" not in place]
    if not logged:
        return first_line(failure.error.rpartition("Error: ")[2] or failure.error)
    return None if UNSUPPORTED.search(logged[0]) else logged[0]


STACK = Stack(
    "executorch_pte.driver",
    _STAGES,
    _explain,
    lowerings=(None, "frozen", "trainable"),
    layouts=("contiguous", "channels-last"),
    refuses_quietly=True,
    first_unforkable="loading",
    shrinking_budget=40,
)
# A delegate packs its weights ahead of time, and declines most ops that take them as inputs.
# XNNPACK sets the CPU to flush subnormals, and Vulkan lets a GPU do so.
_DELEGATED = replace(
    STACK, lowerings=(None, "frozen", "frozen", "frozen", "trainable"), flushes_subnormals=True
)


def _explain_vulkan(failure: Failure) -> str | None:
    said = failure.error + failure.printed
    cause = vulkan_log.stray_access(said) or vulkan_log.lost_device(said) or _explain(failure)
    return cause and _THROWN.sub(r"\1: \2", cause)


def _vulkan_status(failure: Failure) -> Status:
    said = failure.error + failure.printed
    if vulkan_log.stray_access(said):
        return "memory"
    return "crash" if vulkan_log.lost_device(said) else "rejected"


VULKAN = replace(_DELEGATED, explain=_explain_vulkan, status_of=_vulkan_status)


def load_executorch_pte(place: str) -> Target:
    delegate, _, library = place.partition(":")
    if delegate not in ("", *_DELEGATES):
        hint = suggestion(delegate, _DELEGATES) or f"; the delegates are {', '.join(_DELEGATES)}"
        raise OpwitnessError(f"executorch-pte has no delegate {delegate!r}{hint}")
    if library and delegate != "vulkan":
        raise OpwitnessError("only executorch-pte:vulkan takes a library")
    versions = {"executorch": find_installation(None).version}
    stack = replace(_DELEGATED, driver=f"executorch_pte.{delegate}_driver") if delegate else STACK
    with extras.loading("executorch"):
        import_quietly(f"opwitness.oracles.targets.compilers.{stack.driver}")
    name = f"executorch-pte:{delegate}".removesuffix(":")
    if delegate != "vulkan":
        return Target(name, CompilerExecutor(stack), versions=versions)
    stack = replace(VULKAN, driver=stack.driver, options=_require_vulkan(library))
    _trace_patterns_once()
    return Target(name, CompilerExecutor(stack), _VULKAN_OPS, versions, (_VULKAN_OPS_MODULE,))


def _trace_patterns_once() -> None:
    """Cache the graphs that the partitioner fuses. Exporting them is most of a lowering."""
    with contextlib.suppress(AttributeError):
        for entry in import_quietly(_VULKAN_PATTERNS_MODULE).fusable_patterns.values():
            entry.get_graphs_fn = entry.get_graphs_fn and functools.cache(entry.get_graphs_fn)


def _require_vulkan(library: str) -> dict[str, object]:
    """Check that the Vulkan backend loads. Returns the driver's options."""
    path = str(Path(library).expanduser().resolve())
    try:
        ctypes.CDLL(path) if library else None
    except OSError as error:
        raise OpwitnessError(f"the Vulkan backend does not load: {error}") from None
    registry = import_quietly("executorch.runtime").Runtime.get().backend_registry
    if "VulkanBackend" not in registry.registered_backend_names:
        raise OpwitnessError(
            f"{library} does not register the Vulkan backend"
            if library
            else "this ExecuTorch has no Vulkan backend. Install one that was built with it, or "
            "name the backend's shared library: --target executorch-pte:vulkan:LIBRARY"
        )
    return {"library": path} if library else {}
