"""Where the code under test lives, for a repro to load it without opwitness."""

import msgspec


class PythonOrigin(msgspec.Struct, frozen=True):
    module: str
    folder: str  # What must be on `sys.path` for it and its neighbours to import.
    file: str | None  # Set if it was named by its path.
    keys: dict[str, str]  # Each op's key in `KERNELS`, as the user spelled it.


class COrigin(msgspec.Struct, frozen=True):
    command: tuple[str, ...]  # The compiler and its flags.
    sources: dict[str, tuple[str, ...]]  # The files that each op needs.


Origin = PythonOrigin | COrigin
