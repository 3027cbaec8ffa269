"""A GPU as launchers ask for one: a driver, `torch.cuda`'s properties, and tensors "on cuda"."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, redispatch_function

from opwitness.oracles.pytorch.nested import tensors_of
from opwitness.oracles.triton.call_state import CallState

# Few processors, so that a persistent kernel loops over its tiles even on a small input.
_PROCESSORS, _SHARED_BYTES, _REGISTERS, _WARP = 4, 101_376, 65_536, 32
_NAME = "NVIDIA GPU (interpreted)"
_CUDA = torch.device("cuda", 0)
_INSIDERS = ("torch", "triton", "opwitness")  # They are told the truth.

_CLAIMS: dict[Any, object] = {
    torch.Tensor.is_cuda.__get__: True,  # type: ignore[attr-defined]
    torch.Tensor.is_cpu.__get__: False,  # type: ignore[attr-defined]
    torch.Tensor.device.__get__: _CUDA,
    torch.Tensor.get_device: 0,
}
_PRODUCTS = (torch.mm, torch.bmm, torch.addmm, torch.baddbmm)
_BACKWARD = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)


def driver(call: CallState, target: object) -> object:
    properties = {
        "multiprocessor_count": _PROCESSORS,
        "max_shared_mem": _SHARED_BYTES,
        "max_num_regs": _REGISTERS,
        "warpSize": _WARP,
    }
    answers = {
        "get_active_torch_device": _CUDA,
        "get_current_device": 0,
        "get_current_stream": 0,
        "get_current_target": target,
        "get_device_interface": torch.cuda,
    }
    utils = SimpleNamespace(get_device_properties=_answering(call, properties))
    return SimpleNamespace(utils=utils, **{k: _answering(call, v) for k, v in answers.items()})


class _NoDevice(contextlib.ContextDecorator, contextlib.nullcontext[None]):
    def __init__(self, *_: object) -> None:
        super().__init__()


class _Philox:
    """CUDA's generator, whose state is a seed and an offset. The CPU's generator gives the seed."""

    @cached_property
    def _state(self) -> torch.Tensor:
        return torch.tensor([int(torch.randint(1 << 62, ())), 0])

    def get_state(self) -> torch.Tensor:
        return self._state.clone().view(torch.uint8)

    def set_state(self, state: torch.Tensor) -> None:
        self._state.copy_(state.view(torch.int64))

    def initial_seed(self) -> int:
        return int(self._state[0])

    def get_offset(self) -> int:
        return int(self._state[1])

    def set_offset(self, offset: int) -> None:
        self._state[1] = offset


def cuda_functions(call: CallState, capability: tuple[int, int]) -> dict[tuple[Any, str], Any]:
    """Those of `torch.cuda` that raise an error without a GPU, and the one that asks for one."""
    truly = torch.cuda.is_available

    def is_available() -> bool:
        """Only for a module that imports Triton. Another library would go on to load CUDA's."""
        names = sys._getframe(1).f_globals
        is_claimed = "triton" in names and not _is_insider(names)
        call.has_asked_for_gpu |= is_claimed
        return is_claimed or truly()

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
    functions = {name: _answering(call, answer) for name, answer in answers.items()}
    functions |= {"device": _NoDevice, "_DeviceGuard": _NoDevice, "is_available": is_available}
    attributes = {**functions, "default_generators": (_Philox(),)}
    return {(torch.cuda, name): each for name, each in attributes.items()}


def _answering(call: CallState, answer: object) -> Callable[..., object]:
    def function(*_: object, **__: object) -> object:
        call.has_asked_for_gpu = True
        return answer

    return function


class CudaOnHost(TorchFunctionMode):
    """Makes on the host what is asked for on "cuda". If it `claims`, tensors say they are there."""

    def __init__(self, call: CallState, *, claims: bool) -> None:
        super().__init__()
        self._call, self._claims = call, claims

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function in _CLAIMS or function is torch.Tensor.data_ptr:
            is_insider = _is_insider(sys._getframe(1).f_globals)
            if function is torch.Tensor.data_ptr and not is_insider:
                self._call.addressed.append(args[0])
            elif self._claims and not is_insider:
                return _CLAIMS[function]
        elif function is torch.Tensor.cuda:
            self._call.has_asked_for_gpu = True
            return args[0]
        elif function is torch.Tensor.to:
            args = [self._on_host(each) for each in args]
        elif function in _BACKWARD or _is_custom_op(function):
            incoming = tensors_of(keywords.get("grad_outputs"))
            self._call.given += [("the incoming gradient", each) for each in incoming]
            with self:  # They call the user's code again.
                return redispatch_function(function, types, args, keywords)
        elif "out_dtype" in keywords and function in _PRODUCTS:
            return _in_out_dtype(function, args, **keywords)
        if "device" in keywords:
            device = keywords["device"]
            keywords = keywords | {
                "device": self._on_host(_CUDA if type(device) is int else device)
            }
        return function(*args, **keywords)

    def _on_host(self, device: Any) -> Any:
        if not (isinstance(device, str | torch.device) and str(device).startswith("cuda")):
            return device
        self._call.has_asked_for_gpu = True
        return "cpu"


def _in_out_dtype(product: Any, args: Sequence[Any], out_dtype: torch.dtype, **options: Any) -> Any:
    """A product with a wider result than its factors, which torch has only for CUDA."""
    return product(*[each.to(out_dtype) for each in args], **options)


def _is_insider(names: dict[str, Any]) -> bool:
    return str(names.get("__name__")).partition(".")[0] in _INSIDERS


def _is_custom_op(function: Any) -> bool:
    module = getattr(function, "__module__", None) or ""
    return module.startswith("torch._ops.") and module != "torch._ops.aten"
