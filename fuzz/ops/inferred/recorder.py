"""Saves the calls that a user's own tests make, as example case files."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from opwitness.fuzz.ops.inferred.inference import described_schema, why_not_inferred
from opwitness.fuzz.ops.inferred.live_calls import UnholdableError, case_arguments
from opwitness.fuzz.ops.registry import all_ops, is_named_by
from opwitness.model.case import Case, structure_of
from opwitness.model.case_file import CaseFile, format_case_file
from opwitness.oracles.pytorch import internals
from opwitness.system.files import write_atomically

_MOST_ELEMENTS = 1 << 16  # Of an example. More would make a file too long to keep in a repository.


class Recorder(internals.DispatchMode):
    def __init__(self, folder: Path, patterns: Collection[str], most: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._folder, self._patterns, self._most = folder, patterns, most
        self._counts: Counter[str] = Counter()
        self.saved: list[Path] = []

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        # Taken before the call, which may change its arguments, and kept only if it succeeds.
        stored = self._example(internals.name_of(op), args, kwargs or {})
        result = op(*args, **(kwargs or {}))
        if stored:
            self._save(stored)
        return result

    def _example(
        self, name: str | None, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> CaseFile | None:
        if name is None or self._counts[name] >= self._most or not self._is_wanted(name):
            return None
        if name not in all_ops() and (name.startswith("aten.") or why_not_inferred(name)):
            return None
        schema = all_ops()[name].schema if name in all_ops() else described_schema(name)
        try:
            outline = Case(name, (case_arguments(schema, args, kwargs, with_data=False),))
            if outline.elements > _MOST_ELEMENTS:
                return None
            return CaseFile(Case(name, (case_arguments(schema, args, kwargs),)), schema)
        except UnholdableError:
            return None

    def _is_wanted(self, name: str) -> bool:
        if not self._patterns:
            return not internals.is_built_in(name)
        return any(is_named_by(pattern, name) for pattern in self._patterns)

    def _save(self, stored: CaseFile) -> None:
        """Name the file for the call's structure, so that running the tests again changes none."""
        case = stored.case
        digest = hashlib.sha256(repr(structure_of(case.first_call)).encode()).hexdigest()[:8]
        path = self._folder / f"{case.op}-{digest}.json"
        if path not in self.saved:
            self.saved.append(path)
            self._counts[case.op] += 1
            if not path.exists():
                write_atomically(path, format_case_file(stored))
