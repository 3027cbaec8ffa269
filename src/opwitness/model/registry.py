"""A table of named extensions: kinds, checks, targets or derived calls."""

from collections.abc import Iterable, Iterator
from typing import Generic, Protocol, TypeVar

from opwitness.errors import OpwitnessError


class Named(Protocol):
    @property
    def name(self) -> str: ...


T = TypeVar("T", bound=Named)


class Registry(Generic[T]):
    """Entries by name, in the order of registration. `noun` names an entry in errors."""

    def __init__(self, noun: str, entries: Iterable[T] = ()) -> None:
        self._noun = noun
        self.by_name: dict[str, T] = {}
        for entry in entries:
            self.register(entry)

    def register(self, entry: T) -> T:
        if entry.name in self.by_name:
            raise OpwitnessError(f"a {self._noun} named {entry.name!r} is registered already")
        self.by_name[entry.name] = entry
        return entry

    def __iter__(self) -> Iterator[T]:
        return iter(self.by_name.values())
