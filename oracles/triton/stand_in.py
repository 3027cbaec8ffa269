"""A GPU as launchers ask for one: a driver, `torch.cuda`'s properties, and tensors "on cuda"."""

import contextlib
import sys
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, redispatch_function

# Few processors, so that a persistent kernel loops over its tiles even on a small input.
_PROCESSORS, _SHARED_BYTES, _REGISTERS, _WARP = 4, 101_376, 65_536, 32
_NAME = "NVIDIA GPU (interpreted)"
_CUDA = torch.device("cuda", 0)
_INSIDERS = ("torch", "opwitness")  # They are told the truth.

_CLAIMS: dict[Any, object] = {
    torch.Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    torch.Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    torch.Tensor.device.__get__: _CUDA,
    torch.Tensor.get_device: 0,
}
_BACKWARD = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)


class Driver:
    def __init__(self, target: object) -> None:
        properties = {
            "multiprocessor_count": _PROCESSORS,
            "max_shared_mem": _SHARED_BYTES,
            "max_num_regs": _REGISTERS,
            "warpSize": _WARP,
        }
        self.utils = SimpleNamespace(get_device_properties=lambda _=0: properties)
        self._target = target

    def get_current_target(self) -> object:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: object = 0) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return _CUDA

    def get_device_interface(self) -> object:
        return torch.cuda


class _NoDevice(contextlib.ContextDecorator, contextlib.nullcontext[None]):
    def __init__(self, *_: object) -> None:
        super().__init__()


def cuda_functions(capability: tuple[int, int]) -> dict[tuple[Any, str], Any]:
    """Those of `torch.cuda` that raise an error without a GPU. `is_available` is not one."""
    properties = SimpleNamespace(
        name=_NAME,
        major=capability[0],
        minor=capability[1],
        multi_processor_count=_PROCESSORS,
        max_threads_per_multi_processor=1536,
        regs_per_multiprocessor=_REGISTERS,
        shared_memory_per_block=49_152,
        shared_memory_per_block_optin=_SHARED_BYTES,
        shared_memory_per_multiprocessor=_SHARED_BYTES,
        total_memory=24 << 30,
        L2_cache_size=48 << 20,
        warp_size=_WARP,
    )
    answers = {
        "current_device": 0,
        "current_stream": SimpleNamespace(cuda_stream=0, synchronize=lambda: None),
        "get_device_capability": capability,
        "get_device_name": _NAME,
        "get_device_properties": properties,
        "is_current_stream_capturing": False,
        "set_device": None,
        "synchronize": None,
    }
    functions = {name: _answering(answer) for name, answer in answers.items()}
    functions |= {"device": _NoDevice, "_DeviceGuard": _NoDevice}
    return {(torch.cuda, name): each for name, each in functions.items()}


def _answering(answer: object) -> Callable[..., object]:
    return lambda *_, **__: answer


class CudaOnHost(TorchFunctionMode):
    """Makes on the host what is asked for on "cuda". If it `claims`, tensors say they are there."""

    def __init__(self, addressed: list[torch.Tensor], *, claims: bool) -> None:
        super().__init__()
        self._addressed, self._claims = addressed, claims

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function in _CLAIMS or function is torch.Tensor.data_ptr:
            package = str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0]
            if function is torch.Tensor.data_ptr and package not in _INSIDERS:
                self._addressed.append(args[0])
            elif self._claims and package not in _INSIDERS:
                return _CLAIMS[function]
        elif function is torch.Tensor.cuda:
            return args[0]
        elif function is torch.Tensor.to:
            args = [_on_host(each) for each in args]
        elif function in _BACKWARD or _is_custom_op(function):
            with self:  # They call the user's code again.
                return redispatch_function(function, types, args, keywords)
        return function(*args, **_keywords_on_host(keywords))


def _is_custom_op(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    return module.startswith("torch._ops.") and module != "torch._ops.aten"


def _keywords_on_host(keywords: Mapping[str, Any]) -> Mapping[str, Any]:
    if "device" not in keywords:
        return keywords
    device = keywords["device"]
    return {**keywords, "device": "cpu" if type(device) is int else _on_host(device)}


def _on_host(device: Any) -> Any:
    is_cuda = isinstance(device, str | torch.device) and str(device).startswith("cuda")
    return "cpu" if is_cuda else device
