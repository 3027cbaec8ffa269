"""Which of torch's kernels and functions a user's code adds or replaces as it loads.

Like `torch_internals`, this reads torch's private tables.
"""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch._decomp import decomposition_table
from torch._library.custom_ops import OPDEFS
from torch._library.simple_registry import singleton
from torch._subclasses.fake_impls import op_implementations_dict

from opwitness.model.names import overload_name
from opwitness.model.paths import DECOMPOSITION, EAGER, FAKE
from opwitness.oracles.pytorch import internals

TORCH_PATHS = (EAGER.name, FAKE.name, DECOMPOSITION.name)

# The paths that a kernel serves, by the start of its dispatch key's name.
_PATHS_OF_KEY = {"CPU": ("eager",), "Meta": ("fake",), "Composite": ("eager", "fake")}
_KERNEL_LINE = re.compile(r"\n((CPU|Meta|Composite).*)")


class Snapshot:
    """Torch as it is now, to compare with later. Its custom ops alone take a tenth of the time."""

    def __init__(self, *, custom_ops_only: bool) -> None:
        self._custom_ops_only = custom_ops_only
        self._ops = internals.registered_ops()
        self._kernels = self._read_kernels()
        self._functions = {} if custom_ops_only else dict(_functions())
        self._modes = _modes()

    def _read_kernels(self) -> set[tuple[str, str, object]]:
        """An op's name, a path, and something that differs once its kernel there is replaced."""
        names = torch._C._dispatch_get_all_op_names()
        if not self._custom_ops_only:
            return {*_dispatched(names), *_in_tables(), *_in_python_dispatcher()}
        kernels = {*_dispatched(filter(_is_custom, names)), *_in_tables()}
        return {kernel for kernel in kernels if _is_custom(kernel[0])}

    def new_kernels(self) -> frozenset[tuple[str, str]]:
        """Each op and path whose kernel has been added or replaced."""
        added = internals.registered_ops() - self._ops
        changed = {
            (overload_name(op), path) for op, path, _ in self._read_kernels() - self._kernels
        }
        changed |= {(op, path) for op in added for path in TORCH_PATHS}
        # Torch registers some of its own ops only as a module of its is first imported.
        late = set(filter(internals.is_built_in, added))
        known = (self._ops | added) - late
        return frozenset((op, path) for op, path in changed if op in known)

    def is_patched(self) -> bool:
        """Whether one of torch's functions has been replaced, or a mode has been entered."""
        now = dict(_functions()) if self._functions else {}
        is_same = all(now.get(name) is function for name, function in self._functions.items())
        return not is_same or _modes() != self._modes


class Registered(NamedTuple):
    """An op as the dispatcher has it."""

    name: str
    schema: str | None  # `None` if it has only kernels so far.
    tags: tuple[str, ...]
    keys: tuple[str, ...]  # Those of its kernels that serve a path.

    @property
    def has_eager_kernel(self) -> bool:
        return any(key.startswith(("CPU", "Composite")) for key in self.keys)

    @property
    def has_fake_kernel(self) -> bool:
        return any(key.startswith(("Meta", "Composite")) for key in self.keys)


def dispatcher_table() -> dict[str, str]:
    """What the dispatcher says of each op."""
    return {name: torch._C._dispatch_dump(name) for name in torch._C._dispatch_get_all_op_names()}


def changed_ops(before: Mapping[str, str]) -> list[Registered]:
    """The ops that have been defined or given a kernel since that table, with the new kernels."""
    changed = []
    for name, dump in sorted(dispatcher_table().items()):
        if dump != (old := before.get(name, "")):
            lines = (line for line, _ in _KERNEL_LINE.findall(dump) if line not in old)
            keys = (re.split(r"\W", line)[0] for line in lines if "(inactive)" not in line)
            op = overload_name(name)
            defined: Any = internals.find_op(op) if internals.has_op(op) else None
            tags = tuple(each.name for each in defined.tags) if defined else ()
            changed.append(Registered(op, defined and str(defined._schema), tags, tuple(keys)))
    return changed


def register_like(op: Registered, kernel: Callable[..., Any]) -> torch.library.Library:
    """Define such an op in this process, with one function for all of its kernels."""
    namespace, _, name = op.name.removesuffix(".default").partition(".")
    library = torch.library.Library(namespace, "FRAGMENT")
    if op.schema:
        tags = [getattr(torch.Tag, each) for each in op.tags]
        library.define(op.schema.removeprefix(f"{namespace}::"), tags=tags)
    for key in op.keys:
        library.impl(name, kernel, key)
    return library


def unregister(library: torch.library.Library) -> None:
    library._destroy()


def forget_ops() -> None:
    """Clear the caches, since an op that is defined again may have another schema."""
    for value in vars(internals).values():
        if hasattr(value, "cache_clear") and value is not internals.fake_mode:
            value.cache_clear()


def _is_custom(name: str) -> bool:
    return not internals.is_built_in(name.replace("::", "."))


def _dispatched(names: Iterable[str]) -> Iterator[tuple[str, str, object]]:
    for name in names:
        for line, key in _KERNEL_LINE.findall(torch._C._dispatch_dump(name)):
            for path in _PATHS_OF_KEY[key]:
                yield name, path, line


def _in_tables() -> Iterator[tuple[str, str, object]]:
    for name, definition in OPDEFS.items():
        yield from ((name, path, definition) for path in TORCH_PATHS)
    for name, entry in singleton._data.items():
        yield from ((name, "fake", k.func) for k in entry.fake_impl.kernels if _is_foreign(k.func))
    for path, table in (("fake", op_implementations_dict), ("decomposition", decomposition_table)):
        yield from ((str(op), path, each) for op, each in table.items() if _is_foreign(each))


def _in_python_dispatcher() -> Iterator[tuple[str, str, object]]:
    for packet in map(torch.ops.aten.__getattribute__, torch.ops.aten):
        for op in map(packet.__getattribute__, packet._dir):
            for key, function in op.py_kernels.items():
                if key.name in ("CPU", "Meta") and _is_foreign(function):
                    yield str(op), _PATHS_OF_KEY[key.name][0], function


def _is_foreign(function: object) -> bool:
    module = getattr(getattr(function, "func", function), "__module__", None)
    return str(module).partition(".")[0] != "torch"


def _functions() -> Iterator[tuple[tuple[str, str], object]]:
    owners: dict[str, object] = {
        name: module for name, module in sys.modules.copy().items() if name.split(".")[0] == "torch"
    }
    classes = (torch.Tensor, torch._ops.OpOverload, torch._ops.OpOverloadPacket)
    owners |= {each.__name__: each for each in classes} | {"aten": torch.ops.aten}
    for owner_name, owner in owners.items():
        for name, value in list(getattr(owner, "__dict__", {}).items()):
            if callable(value) and name != "Storage":  # Which follows the default dtype.
                yield (owner_name, name), value


def _modes() -> tuple[int, ...]:
    """Counts of active modes and of `Tensor`'s attributes, which a new override adds to."""
    stacks = torch._C._len_torch_function_stack(), torch._C._len_torch_dispatch_stack()
    return *stacks, torch.is_inference_mode_enabled(), len(vars(torch.Tensor))
