"""Loads an extension's library. This runs only in a process with the sanitizer's runtime."""

import ctypes
import importlib.util
import re
from functools import cache, wraps
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from opwitness.errors import OpwitnessError
from opwitness.kernels_c import toolchain
from opwitness.oracles.loading.fork_server import Loaded
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch import internals, registrations
from opwitness.oracles.targets.extension.contents import Binaries, Contents, PythonModule

TORCH = Path(torch.__file__).resolve().parent
_TORCH_LIBRARIES = ("libc10.so", "libtorch_cpu.so", "libtorch_python.so")
_MISSING = re.compile(r"undefined symbol: (\w+)|(lib(?:c10|torch)\w*\.so\S*): cannot open")
_OF_TORCH = re.compile(r"\b(at|c10|caffe2|torch)::|^(aoti_)?torch_|^lib(c10|torch)")


class _FailedCheck(ctypes.Structure):
    _fields_ = (("function", ctypes.c_char_p), ("file", ctypes.c_char_p), ("line", ctypes.c_int64))


class Harness:
    """The functions and variables of opwitness_torch.h, and of the C files that go with it."""

    def __init__(self, path: Path) -> None:
        self.library = ctypes.CDLL(str(path))
        self.failed_check = _FailedCheck.in_dll(self.library, "ow_failed_check")
        self.library.ow_trace_begin.argtypes = [ctypes.c_int64]
        self.library.ow_probe_read.argtypes = [ctypes.c_void_p, ctypes.c_int64]
        self.library.ow_poison_storage.argtypes = [ctypes.c_void_p, ctypes.c_char_p, ctypes.c_int64]


@cache
def harness_of(binaries: Binaries) -> Harness:
    """Load the extension, if this process has not yet."""
    for name in _TORCH_LIBRARIES:
        ctypes.CDLL(str(TORCH / "lib" / name), ctypes.RTLD_GLOBAL)
    try:
        ctypes.CDLL(str(binaries.extension))
        return Harness(binaries.harness)
    except OSError as error:
        raise OpwitnessError(_why_not_loaded(binaries, str(error))) from None


def _why_not_loaded(binaries: Binaries, said: str) -> str:
    if not (found := _MISSING.search(said)):
        return f"the extension did not load: {said}"
    name = found[2] or toolchain.output_of("c++filt", found[1]).strip() or found[1]
    if not binaries.is_prebuilt:
        return f"nothing defines {name}; add its file to `sources` in [c], or its library to `link`"
    if _OF_TORCH.search(name):
        return (
            f"{binaries.extension} was built for another torch: it needs {name}, which torch "
            f"{torch.__version__} lacks. Rebuild it against this one, or name its sources."
        )
    return f"{binaries.extension} needs {name}, which no library of it defines"


@cache
def module_of(binaries: Binaries) -> ModuleType | None:
    """The Python module that the library defines, if any."""
    harness, path = harness_of(binaries), str(binaries.extension)
    symbols = toolchain.output_of("nm", "--dynamic", "--defined-only", path)
    if not (found := re.search(r" PyInit_(\w+)$", symbols, re.MULTILINE)):
        return None
    loader = ExtensionFileLoader(found[1], path)
    spec = importlib.util.spec_from_file_location(found[1], path, loader=loader)
    assert spec
    loader.exec_module(module := importlib.util.module_from_spec(spec))
    for name in _functions_in(module):
        setattr(module, name, _with_checks_as_assertions(getattr(module, name), harness))
    return module


def _functions_in(module: ModuleType) -> list[str]:
    found = (name for name, each in vars(module).items() if not isinstance(each, type))
    return [name for name in found if callable(getattr(module, name)) and name[:2] != "__"]


# It keeps the name of the error that it stands for, since reports show that.
_Precondition = type("RuntimeError", (RuntimeError, AssertionError), {})


def _with_checks_as_assertions(function: Function, harness: Harness) -> Function:
    """A failed TORCH_CHECK states a precondition, as an `assert` does in a Python kernel."""

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        harness.failed_check.file = None
        try:
            return function(*args, **keywords)
        except RuntimeError as error:
            file = harness.failed_check.file
            if not file or toolchain.is_system_header(file.decode(errors="replace")):
                raise
            raise _Precondition(*error.args) from None

    return call


def list_contents(binaries: Binaries) -> Loaded:
    """Load the extension in a throwaway process, and describe it."""
    before = registrations.dispatcher_table()
    module = module_of(binaries)
    changed = registrations.changed_ops(before)
    replaced = (op for op in changed if internals.is_built_in(op.name) and op.has_eager_kernel)
    described = None
    if module:
        described = PythonModule(module.__name__, tuple(_functions_in(module)), _constants(module))
    contents = Contents(
        tuple(op for op in changed if not internals.is_built_in(op.name)),
        tuple(op.name for op in replaced),
        described,
    )
    return Loaded(print, contents)


def _constants(module: ModuleType) -> dict[str, object]:
    own = {name: each for name, each in vars(module).items() if not name.startswith("__")}
    return {name: each for name, each in own.items() if type(each) in (bool, int, float, str)}
