"""Finds the files of the code under test, on the run's machine."""

import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from pathlib import Path

from opwitness.kernels_c.build import BUNDLED, Library
from opwitness.kernels_c.toolchain import is_system_file
from opwitness.model.origin import ExecuTorchOrigin, LoweredOrigin, PythonOrigin
from opwitness.model.target_names import names_a_file
from opwitness.oracles.loading.import_log import file_in, find_spec, is_framework
from opwitness.oracles.loading.user_code import file_of, is_installed
from opwitness.oracles.targets.c import CExecutor
from opwitness.oracles.targets.target import Target


def is_sendable(file: Path) -> bool:
    """Whether a file may be sent. An installed one is compared with the worker's copy instead."""
    return not (is_installed(file) or file.is_relative_to(BUNDLED)) and file.is_file()


def named_modules(target: Target) -> list[str]:
    """The modules that the target and `--import` name."""
    origin = target.executor and target.executor.origin
    own = [origin.module] if isinstance(origin, PythonOrigin) and not origin.file else []
    return [*own, *(each for each in target.user_code.places if not names_a_file(each))]


def named_files(target: Target) -> list[Path]:
    origin = target.executor and target.executor.origin
    own = [origin.file] if isinstance(origin, PythonOrigin) and origin.file else []
    return [Path(each) for each in (*own, *target.user_code.places) if Path(each).is_absolute()]


def built_library(target: Target) -> Library | None:
    """What was built of the user's C or C++."""
    if target.host:
        return target.host.library
    return target.executor.library if isinstance(target.executor, CExecutor) else None


def native_files(target: Target) -> list[Path]:
    """The sources, headers and libraries that the target's kernels are built from, or load."""
    kernels, files = target.executor, list(target.user_code.libraries)
    if library := built_library(target):
        files += [*library.inputs, *library.binaries]
    elif kernels and isinstance(kernels.origin, ExecuTorchOrigin) and ":" in target.name:
        files += [Path(word) for word in kernels.origin.command if word.endswith((".so", ".a"))]
    elif kernels and isinstance(kernels.origin, LoweredOrigin):
        files += [Path(str(v)) for k, v in kernels.origin.options.items() if k == "library"]
    return list(dict.fromkeys(files))


def files_to_send(target: Target) -> list[Path]:
    code = target.user_code
    files = [*named_files(target), *code.scripts]
    files += [file for name, file in code.modules.items() if not is_framework(name)]
    files += [file for file in code.libraries if not is_system_file(file)]
    if (library := built_library(target)) and ":" in target.name:
        files += library.inputs
    return [*filter(is_sendable, dict.fromkeys(files)), *filter(is_installed, named_files(target))]


def search_path(target: Target) -> list[Path]:
    """The folders in which the user's modules are found, apart from installation folders."""
    folders = [file.parent for file in reversed(named_files(target))]
    folders += [Path.cwd()] if named_modules(target) else []
    folders += [Path(each).absolute() for each in sys.path]
    folders += _roots(target)
    return [each for each in dict.fromkeys(folders) if not is_installed(each)]


def _roots(target: Target) -> Iterator[Path]:
    """The folder above each loaded package. An editable install's may not be on `sys.path`."""
    for name, file in target.user_code.modules.items():
        depth = name.count(".") + (file.stem == "__init__")
        if not is_framework(name) and depth < len(file.parents):
            yield file.parents[depth]


def find_module(target: Target, name: str) -> Path | None:
    """The file that the user's code would get here for a module. Nothing is imported."""
    if name in target.user_code.modules:
        return target.user_code.modules[name]
    package, *rest = name.split(".")
    folders = list(map(str, search_path(target)))
    spec = PathFinder.find_spec(package, [*folders, *sys.path]) or find_spec(package, None)
    places = list(spec.submodule_search_locations or ()) if spec and spec.loader else []
    if spec and not spec.loader:  # A namespace package.
        places = [str(Path(each, package)) for each in (*folders, *sys.path)]
    for part in rest:
        spec = PathFinder.find_spec(part, places)
        places = [str(Path(each, part)) for each in places]
    return file_in(spec) or file_of(sys.modules.get(name))
