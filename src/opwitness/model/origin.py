"""Recipes for loading the code under test, as plain data, so that a repro needs no opwitness."""

from pathlib import Path
from typing import ClassVar

import msgspec

from opwitness.model.schema import Parameter

Command = tuple[str, ...]


class Origin(msgspec.Struct, frozen=True):
    # Under reports/repro/templates: a file in python/executors or, if `SOURCE` is set, a folder.
    TEMPLATE: ClassVar[str]
    SOURCE: ClassVar[str] = ""  # The repro's file name, if it is in a compiled language.
    TEST_TEMPLATE: ClassVar[str] = ""  # The folder that makes a test for the target's own suite.
    GAP_BYTE: ClassVar[int | None] = None  # Between an input's elements, if not torch's filler.

    def build_steps(self, op: str) -> tuple[Command, ...]:
        """The commands that build `SOURCE`. The last one lacks only its `-o`."""
        return ()

    def may_quote(self, file: Path) -> bool:
        """Whether a file that a stack names is the target's own, so that a report may quote it."""
        return False


class ScriptOrigin(Origin, frozen=True):
    """The recipe for an executor that is defined outside the engine.

    `setup` is Python source that defines `kernel`, which a repro calls with all of the op's
    arguments. It is pasted in after the repro's inputs, in place of whatever `--import` loaded.
    """

    TEMPLATE: ClassVar[str] = "script"

    setup: str


class PythonOrigin(Origin, frozen=True):
    TEMPLATE: ClassVar[str] = "python_kernel"

    module: str
    folder: str  # What must be on `sys.path` for it and its neighbours to import.
    file: str | None  # Set if it was named by its path.
    keys: dict[str, str]  # Each op's key in `KERNELS`, as the user spelled it.
    table: str = "KERNELS"  # Or, for a plug-in, the call that returns it.

    def may_quote(self, file: Path) -> bool:
        return file.resolve().is_relative_to(Path(self.folder).resolve())


class COrigin(Origin, frozen=True):
    TEMPLATE: ClassVar[str] = "c"
    SOURCE: ClassVar[str] = "repro.c"
    GAP_BYTE: ClassVar[int] = 0x6D  # OW_GAP_BYTE in the harness.

    steps: dict[str, tuple[Command, ...]]  # For each op, the commands that build `SOURCE`.
    sources: dict[str, tuple[str, ...]]  # The files that each op needs.
    names: dict[str, str]  # Each op's name as its kernel was registered.
    is_guarded: bool

    def build_steps(self, op: str) -> tuple[Command, ...]:
        return self.steps[op]

    def may_quote(self, file: Path) -> bool:
        return True  # Its stacks name only the files that the build read.


class Binding(msgspec.Struct, frozen=True):
    """The kernel in ExecuTorch's registry that implements an op."""

    kernel: str
    parameters: tuple[Parameter, ...]
    depends_on_data: bool = False  # For the size of an output.


class ExecuTorchOrigin(Origin, frozen=True):
    TEMPLATE: ClassVar[str] = "executorch"
    SOURCE: ClassVar[str] = "repro.cpp"
    TEST_TEMPLATE: ClassVar[str] = "gtest"

    command: Command  # Compiles `SOURCE`, and links it with the kernels.
    bindings: dict[str, Binding]

    def build_steps(self, op: str) -> tuple[Command, ...]:
        return (self.command,)


class LoweredOrigin(Origin, frozen=True):
    TEMPLATE: ClassVar[str] = "compiler"

    driver: str
    options: dict[str, object]
    stages: tuple[str, ...]
    lowerings: tuple[str | None, ...]
