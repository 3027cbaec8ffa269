"""Where the code under test lives, for a repro to load it without opwitness."""

from typing import ClassVar

import msgspec

from opwitness.model.schema import Parameter


class PythonOrigin(msgspec.Struct, frozen=True):
    module: str
    folder: str  # What must be on `sys.path` for it and its neighbours to import.
    file: str | None  # Set if it was named by its path.
    keys: dict[str, str]  # Each op's key in `KERNELS`, as the user spelled it.


class COrigin(msgspec.Struct, frozen=True):
    command: tuple[str, ...]  # The compiler and its flags.
    sources: dict[str, tuple[str, ...]]  # The files that each op needs.


class Binding(msgspec.Struct, frozen=True):
    """The kernel in ExecuTorch's registry that implements an op."""

    kernel: str
    parameters: tuple[Parameter, ...]
    depends_on_data: bool = False  # For the size of an output.


class ExecuTorchOrigin(msgspec.Struct, frozen=True):
    SOURCE: ClassVar[str] = "repro.cpp"

    command: tuple[str, ...]  # Compiles `SOURCE`, and links it with the kernels.
    bindings: dict[str, Binding]


Origin = PythonOrigin | COrigin | ExecuTorchOrigin
