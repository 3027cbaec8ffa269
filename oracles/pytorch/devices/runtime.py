"""Starts a device in this process, or says why it is absent."""

import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType

import torch

from opwitness.errors import OpwitnessError
from opwitness.model.devices import DeviceInfo
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.devices.plain import require_health
from opwitness.system.child import thread_ids

_HOW_TO_REGISTER = "--import loads the code that registers one"
_NOT_A_DEVICES = ("torch", "numpy", "opwitness", *sys.stdlib_module_names)
_MAX_CAUSE = 200


def start_device(name: str) -> DeviceInfo:
    """Make it the current device, and check that values can be copied to it and back."""
    try:
        device = torch.device(name)
    except RuntimeError:
        raise OpwitnessError(f"torch knows no device {name!r:.60}; {_HOW_TO_REGISTER}") from None
    module = getattr(torch, device.type, None)
    try:
        if cause := _why_absent(device, module):
            raise RuntimeError(cause)
        if device.index:
            module.set_device(device.index)  # type: ignore[union-attr]
        modules = _modules_run_by(lambda: require_health(device.type))
        model = getattr(module, "get_device_name", str)()
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].partition(". This could be")[0][:_MAX_CAUSE]
        said = cause or type(error).__name__
        raise OpwitnessError(f"the device {name} cannot be used: {said}") from None
    return DeviceInfo(str(device), model, modules if is_registered_backend(name) else ())


def _why_absent(device: torch.device, module: object) -> str | None:
    if device.type == "cuda" and not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    if device.type == "meta":
        return "it holds no values; `fuzz --meta` judges its shapes"
    if module is None:
        return f"no backend is registered for it; {_HOW_TO_REGISTER}"
    if not getattr(module, "is_available", lambda: True)():
        return f"torch.{device.type}.is_available() is false"
    if (device.index or 0) >= (count := getattr(module, "device_count", lambda: 1)()):
        return f"torch.{device.type}.device_count() is {count}"
    return None


def _modules_run_by(work: Callable[[], object]) -> tuple[str, ...]:
    """The modules whose Python code the work runs, apart from torch's, ours and the like."""
    names: dict[str, None] = {}

    def note(frame: FrameType, event: str, _: object) -> None:
        name = str(frame.f_globals.get("__name__"))
        if event == "call" and name.partition(".")[0] not in _NOT_A_DEVICES:
            names[name] = None

    work()  # The first time may start a runtime, whose Python code is no kernel.
    earlier = sys.getprofile()
    sys.setprofile(note)
    try:
        work()
    finally:
        sys.setprofile(earlier)
    return tuple(filter(sys.modules.__contains__, names))


def is_registered_backend(name: str) -> bool:
    """Whether it names the PrivateUse1 device, and this process has one."""
    backend = internals.private_backend_name()
    return name.partition(":")[0] in (backend, "privateuseone") and hasattr(torch, backend)


def has_autograd_threads() -> bool:
    """Whether a backward pass has started threads for a device. No fork can then run another."""
    files = (Path(f"/proc/self/task/{each}/comm") for each in thread_ids())
    return any(file.exists() and file.read_text().startswith("pt_autograd") for file in files)
