"""Gives the user's Python code the extension under test, where it would load its own build of it.

Both cannot be in one process, since each registers the same ops.
"""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

import torch

from opwitness.kernels_c.toolchain import mentions
from opwitness.oracles.targets.extension.contents import Contents
from opwitness.oracles.targets.extension.loading import TORCH

_load_library: Callable[[str], None] = torch.ops.load_library


class Substitute:
    """An import hook, and a stand-in for `torch.ops.load_library`."""

    def __init__(self, contents: Contents, module: ModuleType | None) -> None:
        self._module = module
        names = [op.name.split(".")[1] for op in contents.ops]
        self._names = [*names, *(contents.module.functions if contents.module else ())]
        self.module_names: set[str] = set()  # Under which the module has been imported.
        self.libraries: set[str] = set()  # The names of the files that were not loaded.

    def install(self) -> None:
        sys.meta_path[:] = [self, *(e for e in sys.meta_path if not isinstance(e, Substitute))]
        torch.ops.load_library = self._load_library  # type: ignore[method-assign]
        for name, module in list(sys.modules.items()):
            if isinstance(getattr(module, "__dict__", {}).get("__loader__"), Substitute):
                del sys.modules[name]  # An earlier extension's.

    def _is_other_build(self, file: str) -> bool:
        path = Path(file).resolve()
        is_torchs = path.is_relative_to(TORCH)
        if is_torchs or not (self._names and path.is_file()):
            return False
        return mentions(path, b"libc10.so") and all(mentions(path, n.encode()) for n in self._names)

    def _load_library(self, path: str) -> None:
        if self._is_other_build(str(path)):
            self.libraries.add(Path(path).name)
        else:
            _load_library(path)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        is_named = self._module and name.rpartition(".")[2] == self._module.__name__
        if not is_named:
            return None
        usual = PathFinder.find_spec(name, path)
        if usual and usual.loader:
            is_binary = isinstance(usual.loader, ExtensionFileLoader)
            if not (is_binary and (not self._names or self._is_other_build(str(usual.origin)))):
                return None
        return importlib.util.spec_from_loader(name, self)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert self._module
        self.module_names.add(module.__name__)
        vars(module).update({k: v for k, v in vars(self._module).items() if k[:2] != "__"})
