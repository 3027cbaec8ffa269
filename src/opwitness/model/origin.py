"""Where the code under test lives, for a repro to load it without opwitness."""

from typing import ClassVar

import msgspec

from opwitness.model.schema import Parameter


class PythonOrigin(msgspec.Struct, frozen=True):
    module: str
    folder: str  # What must be on `sys.path` for it and its neighbours to import.
    file: str | None  # Set if it was named by its path.
    keys: dict[str, str]  # Each op's key in `KERNELS`, as the user spelled it.
    table: str = "KERNELS"  # Or, for a plug-in, the call that returns it.


class COrigin(msgspec.Struct, frozen=True):
    steps: dict[str, tuple[tuple[str, ...], ...]]  # For each op, the commands that build repro.c.
    sources: dict[str, tuple[str, ...]]  # The files that each op needs.
    names: dict[str, str]  # Each op's name as its kernel was registered.
    is_guarded: bool


class Binding(msgspec.Struct, frozen=True):
    """The kernel in ExecuTorch's registry that implements an op."""

    kernel: str
    parameters: tuple[Parameter, ...]
    depends_on_data: bool = False  # For the size of an output.


class ExecuTorchOrigin(msgspec.Struct, frozen=True):
    SOURCE: ClassVar[str] = "repro.cpp"

    command: tuple[str, ...]  # Compiles `SOURCE`, and links it with the kernels.
    bindings: dict[str, Binding]


class LoweredOrigin(msgspec.Struct, frozen=True):
    driver: str
    options: dict[str, object]
    stages: tuple[str, ...]
    lowerings: tuple[str | None, ...]


Origin = PythonOrigin | COrigin | ExecuTorchOrigin | LoweredOrigin
