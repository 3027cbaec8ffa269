"""Reads and restores the process-wide settings that loading a user's code may change."""

import ctypes
import os
import signal
import sys
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

Settings = Mapping[str, Any]

_LIBM = ctypes.CDLL("libm.so.6")
_FLOAT_MODE_BYTES = 64  # More than `femode_t` takes on any processor.


class _Setting(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


def _float_mode() -> bytes:
    """The rounding mode and the flushing of subnormals."""
    _LIBM.feclearexcept(-1)  # Some processors keep their flags in the same register.
    mode = ctypes.create_string_buffer(_FLOAT_MODE_BYTES)
    _LIBM.fegetmode(mode)
    return mode.raw


def _attribute(owner: object, name: str) -> _Setting:
    return _Setting(partial(getattr, owner, name), partial(setattr, owner, name))


def _set_default_device(device: torch.device) -> None:
    torch.set_default_device(None if device.type == "cpu" else device)


def _set_filters(filters: tuple[Any, ...]) -> None:
    warnings.resetwarnings()
    warnings.filters[:] = filters  # type: ignore[index]


def _set_handlers(handlers: Mapping[int, Any]) -> None:
    for number, handler in handlers.items():
        if handler is not None and signal.getsignal(number) != handler:
            signal.signal(number, handler)


def _set_environment(variables: Mapping[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)


def _umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


# These settings affect results, so a reference never runs with the user's values for them.
_NUMERICS = {
    "float mode": _Setting(_float_mode, _LIBM.fesetmode),
    "dtype": _Setting(torch.get_default_dtype, torch.set_default_dtype),
    "device": _Setting(torch.get_default_device, _set_default_device),
    "grad": _Setting(torch.is_grad_enabled, torch.set_grad_enabled),
    "autocast": _Setting(
        partial(torch.is_autocast_enabled, "cpu"), partial(torch.set_autocast_enabled, "cpu")
    ),
    "determinism": _Setting(torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
    "mkldnn": _attribute(torch.backends.mkldnn, "enabled"),
    "precision": _attribute(torch.backends, "fp32_precision"),
    "mkldnn precision": _attribute(torch.backends.mkldnn, "fp32_precision"),
    "matmul precision": _attribute(torch.backends.mkldnn.matmul, "fp32_precision"),  # type: ignore[attr-defined]
    "convolution precision": _attribute(torch.backends.mkldnn.conv, "fp32_precision"),  # type: ignore[attr-defined]
    "numpy errors": _Setting(np.geterr, lambda errors: np.seterr(**errors)),
    "warnings": _Setting(lambda: tuple(warnings.filters), _set_filters),
}
_SETTINGS = _NUMERICS | {
    "folder": _Setting(os.getcwd, os.chdir),
    "environment": _Setting(lambda: dict(os.environ), _set_environment),
    "path": _Setting(lambda: list(sys.path), lambda path: sys.path.__setitem__(slice(None), path)),
    "signals": _Setting(
        lambda: {number: signal.getsignal(number) for number in signal.valid_signals()},
        _set_handlers,
    ),
    "umask": _Setting(_umask, os.umask),
}


def current() -> dict[str, Any]:
    return {name: setting.get() for name, setting in _SETTINGS.items()}


def changed_since(before: Settings) -> dict[str, Any]:
    return {name: value for name, value in current().items() if value != before[name]}


def apply(settings: Settings) -> None:
    for name, value in settings.items():
        if _SETTINGS[name].get() != value:
            _SETTINGS[name].set(value)


def numerics_of(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name in _NUMERICS}
