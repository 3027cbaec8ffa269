"""Which sources a kernel needs, from the symbols that their objects define and use."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from opwitness.kernels_c import toolchain
from opwitness.kernels_c.architectures import machine_of_binary, objdump_for
from opwitness.kernels_c.build import Library
from opwitness.kernels_c.linking import is_shared_library

_SYMBOL = re.compile(r"^([^\s@]+)\S* ([A-Za-z])(?: (\w*)|$)", re.MULTILINE)
_CONSTRUCTORS = re.compile(r"^ *\d+ \.init_array(?:\.(\d+))? +([0-9a-f]+) ", re.MULTILINE)
_LAST_RESERVED_PRIORITY = 100  # The sanitizers' constructors have these.
# Code that uses one of these finds other code with no reference to its symbol.
_LOOKS_UP = re.compile(r"dlv?sym|__start_\w+")
_INTERFACE = ("ow_kernels", "ow_interface_version", "ow_refusing_function", "DW.ref.")
# What a disassembled function refers to: by a relocation, or by a call within its own section.
_TARGET = re.compile(r": R_\w+\t([^\s+-]+)|\t(?:call|jmp|b)\w*\s+\w+ <([^+>]+)>$", re.MULTILINE)
_STREAM_SETUP = re.compile(
    r"\.(?!text)|_ZNSt8ios_base4Init|_ZStL8__ioinit|__(asan_|sanitizer_|cxa_atexit|dso_handle)"
)
_INITIALIZER = re.compile(r"_GLOBAL__sub_I_(?!.*\.cold$).*")
_REGISTRATION = re.compile(r"(_ZL\d+)?ow_register_\d+v?")


class _Symbols(NamedTuple):
    strong: frozenset[str]
    weak: frozenset[str]
    variables: frozenset[str]  # The weak ones that are data, which all their objects share.
    undefined: frozenset[str]
    registers: bool = False  # It has an OW_KERNEL.
    has_constructor: bool = False  # A function that the user marked to run at start-up.
    has_initializer: bool = False  # C++ objects that are constructed at start-up.


def needed_sources(library: Library, kernels: Iterable[str]) -> dict[str, tuple[Path, ...]]:
    """For each kernel's name, the source that registers it and then all that it depends on."""
    every = dict.fromkeys(kernels, library.sources)
    if len(library.sources) < 2 or not (shutil.which("nm") and shutil.which("objdump")):
        return every
    read = toolchain.in_parallel([partial(_of_object, each.path) for each in library.objects])
    symbols = dict(zip(library.sources, read, strict=True))
    if library.has_late_sources or not any(each.registers for each in read):
        return every
    graph = _Graph(symbols, list(map(_of_library, library.linked)))
    adapters = [each for each in library.objects if symbols[each.source].registers]
    for name in every:
        own = [e.source for e in adapters if toolchain.mentions(e.path, f"{name}\0".encode())]
        if own and (needed := graph.needed_by(own)):
            every[name] = tuple(dict.fromkeys([*own, *(s for s in library.sources if s in needed)]))
    return every


class _Graph:
    def __init__(self, symbols: Mapping[Path, _Symbols], libraries: Sequence[_Symbols]) -> None:
        self._symbols = symbols
        self._provided = {name for each in libraries for name in each.strong | each.variables}
        self._wanted = {name for each in libraries for name in each.undefined | each.weak}
        self._strong, self._weak = defaultdict(list), defaultdict(list)
        for source, each in symbols.items():
            for name in each.strong:
                self._strong[name].append(source)
            for name in each.weak:
                self._weak[name].append(source)
        self._initializers = {
            source: self._closure([source])
            for source, each in symbols.items()
            if each.has_initializer and not each.registers
        }

    def needed_by(self, adapters: Sequence[Path]) -> set[Path] | None:
        """`None` if the symbols do not tell."""
        roots = [*adapters, *(s for s, each in self._symbols.items() if each.has_constructor)]
        roots += [source for name in self._wanted for source in self._strong.get(name, ())]
        needed = self._closure(roots)
        # A static object may put its file's code into a table, and nothing then refers to it.
        while joining := [
            reach
            for source, reach in self._initializers.items()
            if source not in needed and self._touches(reach, needed)
        ]:
            needed.update(*joining)
        used = {name for source in needed for name in self._symbols[source].undefined}
        return None if any(map(_LOOKS_UP.fullmatch, used)) else needed

    def _closure(self, roots: Iterable[Path]) -> set[Path]:
        needed: set[Path] = set()
        waiting = list(roots)
        while waiting:
            if (source := waiting.pop()) in needed:
                continue
            needed.add(source)
            symbols = self._symbols[source]
            # A strong definition elsewhere takes the place of a weak one here.
            for name in symbols.undefined | symbols.weak:
                if name in self._strong:
                    waiting += self._strong[name]
                elif name not in symbols.weak:
                    waiting += self._weak.get(name, [])[:1]
        return needed

    def _touches(self, sources: set[Path], needed: set[Path]) -> bool:
        """Whether the sources share code or data with the needed ones, or with a library."""
        shared = self._provided.union(*(self._symbols[each].variables for each in needed))
        used = (self._symbols[each].undefined | self._symbols[each].variables for each in sources)
        return bool(sources & needed) or any(names & shared for names in used)


def _of_library(library: Path) -> _Symbols:
    return _linkable(_listed(library, *(["--dynamic"] if is_shared_library(library) else [])))


def _of_object(path: Path) -> _Symbols:
    listed = _listed(path)
    functions = {name: address for name, kind, address in listed if kind == "t"}
    registrations = list(filter(_REGISTRATION.fullmatch, functions))
    initializers = list(filter(_INITIALIZER.fullmatch, functions))
    sections = _CONSTRUCTORS.findall(toolchain.output_of("objdump", "--section-headers", path))
    pointer_bytes = 4 if machine_of_binary(path) == "arm" else 8
    constructors = sum(
        int(size, 16) // pointer_bytes
        for priority, size in sections
        if not priority or int(priority) > _LAST_RESERVED_PRIORITY
    )
    return _linkable(listed)._replace(
        registers=bool(registrations),
        has_constructor=constructors > len(registrations) + len(initializers),
        has_initializer=not all(_only_sets_up_streams(path, f, functions[f]) for f in initializers),
    )


def _only_sets_up_streams(path: Path, initializer: str, address: str) -> bool:
    """Whether it is just the one that <iostream> puts into every file that includes it."""
    only = f"--disassemble={initializer}", f"--start-address=0x{address}"
    code = toolchain.output_of(objdump_for(path), "--reloc", *only, path)
    targets = ["".join(found) for found in _TARGET.findall(code)]
    return "ios_base4Init" in code and all(map(_STREAM_SETUP.match, targets))


def _listed(path: Path, *options: str) -> list[tuple[str, str, str]]:
    """Each symbol, nm's letter for its type, and its address."""
    return _SYMBOL.findall(toolchain.output_of("nm", "--portability", *options, path))


def _linkable(listed: Sequence[tuple[str, str, str]]) -> _Symbols:
    def of(kinds: str) -> frozenset[str]:
        names = (name for name, kind, _ in listed if kind in kinds)
        return frozenset(name for name in names if not name.startswith(_INTERFACE))

    # Virtual tables and the names of types are constant.
    variables = frozenset(
        name for name in of("Vu") if not name.startswith(("_ZTV", "_ZTI", "_ZTS"))
    )
    return _Symbols(of("ABCDGRSTi"), of("VWu"), variables, of("Uvw"))
