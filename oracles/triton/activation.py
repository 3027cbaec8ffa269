"""Decides whether this process interprets Triton. It imports Triton only if other code has."""

import builtins
import contextlib
import sys
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any

from opwitness.errors import OpwitnessError
from opwitness.model.launches import Config
from opwitness.oracles.triton.call_state import CallState
from opwitness.system import extras

_EXTRA = "triton"
CHECKER = "the checked Triton interpreter"
_BUILT_ON_IT = ("torch", "triton", "opwitness")  # That these import it says nothing of a user.

_is_left_alone = False
at_load = CallState()  # Of what users' code has done as it loaded.


def leave_triton_alone() -> None:
    """From now on Triton compiles its kernels, as it must in a device's worker."""
    global _is_left_alone
    _is_left_alone = True


@cache
def why_unusable() -> str:
    """What is wrong with the installed Triton. Empty if it can be interpreted."""
    if not (version := extras.installed_version(_EXTRA)):
        return f"Triton is not installed; {extras.how_to_install(_EXTRA)}."
    mismatch = extras.mismatch(_EXTRA)
    return mismatch and f"Triton {version} cannot be interpreted. {mismatch}"


def require_usable(module: ModuleType) -> None:
    """Refuse a target that imports a Triton which cannot be interpreted."""
    if (
        isinstance(vars(module).get("triton"), ModuleType)
        and not _is_left_alone
        and (cause := why_unusable())
    ):
        raise OpwitnessError(cause)


def has_kernels() -> bool:
    """Whether a user's code has defined a Triton kernel that this process is to interpret."""
    if "triton" not in sys.modules or _is_left_alone or why_unusable():
        return False
    from opwitness.oracles.triton import internals

    return any(_package(each) not in _BUILT_ON_IT for each in internals.kernel_modules())


def is_tritons_doing(error: BaseException) -> bool:
    """Whether an error comes of a Triton that is missing, or that was left to seek a GPU."""
    if isinstance(error, ModuleNotFoundError):
        return error.name == "triton"
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    is_raised_there = last and _package(last.tb_frame.f_globals.get("__name__")) == "triton"
    return bool(is_raised_there and not _is_left_alone)


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """While a user's code loads: from when it imports Triton, it has the interpreter's GPU."""
    original, is_started = builtins.__import__, False

    def watched(name: str, names: Any = None, *args: Any, **keywords: Any) -> Any:
        nonlocal is_started
        module = original(name, names, *args, **keywords)
        is_triton = _package(getattr(module, "__name__", "")) == "triton"
        if (
            is_triton
            and not is_started
            and _package((names or {}).get("__name__")) not in _BUILT_ON_IT
        ):
            is_started = True
            if not (_is_left_alone or why_unusable()):
                from opwitness.oracles.triton.runtime import interpreting

                stack.enter_context(interpreting(at_load, claims_cuda=False))
        return module

    with contextlib.ExitStack() as stack:
        builtins.__import__ = watched  # type: ignore[assignment]
        try:
            yield
        finally:
            at_load.addressed.clear()
            if builtins.__import__ is watched:
                builtins.__import__ = original


@contextlib.contextmanager
def with_gpu() -> Iterator[None]:
    """As `loading`, for a user's code that runs after its module has been imported."""
    if not has_kernels():
        yield
        return
    from opwitness.oracles.triton.runtime import interpreting

    with interpreting(at_load, claims_cuda=False):
        yield


@contextlib.contextmanager
def configured(config: Config) -> Iterator[None]:
    """On a device: have autotuned kernels take these configurations."""
    if not config or "triton" not in sys.modules:
        yield
        return
    from opwitness.oracles.triton import autotuning, internals

    classes = internals.autotuner_classes()
    with internals.replaced({(k, "run"): autotuning.forcing(dict(config), k.run) for k in classes}):
        yield


def _package(module: object) -> str:
    return str(module).partition(".")[0]
