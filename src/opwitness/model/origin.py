"""Recipes for loading the code under test, as plain data, so that a repro needs no opwitness."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import ClassVar, NamedTuple

import msgspec

from opwitness.model.schema import Parameter

Command = tuple[str, ...]


class BuiltObject(NamedTuple):
    """An object in the build cache, which a repro may use while its files are unchanged."""

    name: str
    digest: str  # Of the source and all that it includes.


class Origin(msgspec.Struct, frozen=True):
    # Under reports/repro/templates: a file in python/executors or, if `SOURCE` is set, a folder.
    TEMPLATE: ClassVar[str]
    SOURCE: ClassVar[str] = ""  # The repro's file name, if it is in a compiled language.
    TEST_TEMPLATE: ClassVar[str] = ""  # The folder that makes a test for the target's own suite.
    GAP_BYTE: ClassVar[int | None] = None  # Between an input's elements, if not torch's filler.
    BRIEF_TEMPLATE: ClassVar[str] = ""  # The one for a bug report, if `TEMPLATE`'s is too long.

    def build_steps(self, op: str) -> tuple[Command, ...]:
        """The commands that build `SOURCE`. Only the last needs the others; it lacks its `-o`."""
        return ()

    def built_objects(self) -> Mapping[str, BuiltObject]:
        """What the run has compiled already, by source."""
        return {}

    def runner(self) -> Command:
        """The emulator that runs the built `SOURCE`, if it needs one."""
        return ()

    def places(self) -> Iterable[str]:
        """The paths that a repro may need, the main one first. A flag may stand before each."""
        return ()

    def modules(self) -> Iterable[str]:
        """What a Python repro loads for it: modules by name, and files by absolute path."""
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


class DeviceOrigin(Origin, frozen=True):
    """Torch's own op, which its inputs send to a device's kernel."""

    TEMPLATE: ClassVar[str] = "eager"


class PythonOrigin(Origin, frozen=True):
    TEMPLATE: ClassVar[str] = "python_kernel"

    module: str
    folder: str  # What must be on `sys.path` for it and its neighbours to import.
    file: str | None  # Set if it was named by its path.
    keys: dict[str, str]  # Each op's key in `KERNELS`, as the user spelled it.
    table: str = "KERNELS"  # Or, for a plug-in, the call that returns it.
    # For an op that is not in the table: Python source that sets `kernel`, given the module's
    # `names`.
    getters: dict[str, str] = {}

    def places(self) -> Iterable[str]:
        return [self.file or self.folder]

    def modules(self) -> Iterable[str]:
        return [self.file or self.module]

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
    built: dict[str, BuiltObject] = {}
    emulator: Command = ()

    def build_steps(self, op: str) -> tuple[Command, ...]:
        return self.steps[op]

    def built_objects(self) -> Mapping[str, BuiltObject]:
        return self.built

    def runner(self) -> Command:
        return self.emulator

    def places(self) -> Iterable[str]:
        yield from (file for files in self.sources.values() for file in files)
        yield from (word for steps in self.steps.values() for step in steps for word in step[1:])

    def may_quote(self, file: Path) -> bool:
        return True  # Its stacks name only the files that the build read.


class ExtensionOrigin(Origin, frozen=True):
    """A PyTorch extension, which a Python repro builds, and loads under ASan."""

    TEMPLATE: ClassVar[str] = "extension_kernel"

    program: Command  # The compiler.
    compiler: Command  # With our flags.
    sources: dict[str, Command]  # Each file's own flags, the allocator's too.
    allocator: str  # Our source that puts tensors beside guard pages.
    untraced: str  # Our source that lets the run's objects link.
    link: Command
    wrap: str  # The linker's flag that the allocator needs.
    built: dict[str, BuiltObject]
    runtimes: tuple[str, ...]  # The names of the libraries to preload, as the compiler knows them.
    library: str | None  # The user's own build, if that is the target.
    module: str | None  # The Python module that it defines.
    module_names: tuple[str, ...]  # Under which `--import` imports that.
    other_builds: tuple[str, ...]  # The names of the libraries that `--import` must not load.
    getters: dict[str, str] = {}  # For each kernel, Python source that sets `kernel`.
    is_guarded: bool = False
    is_brief: bool = False  # It is built in as few words as can be, and reuses nothing.

    def build_steps(self, op: str) -> tuple[Command, ...]:
        sources = {k: v for k, v in self.sources.items() if self.is_guarded or k != self.allocator}
        link = (*self.link, *([self.wrap] if self.is_guarded else []))
        if not sources:
            return ()
        if self.is_brief and len(every := set(sources.values())) == 1:
            return ((*self.compiler, *every.pop(), "-shared", *sources, *link),)
        objects = [f"{number}.o" for number in range(len(sources))]
        steps = [
            (*self.compiler, *flags, "-c", source, "-o", product)
            for (source, flags), product in zip(sources.items(), objects, strict=True)
        ]
        untraced = () if self.is_brief else ("-xc", self.untraced, "-xnone")
        return (*steps, (*self.compiler, "-shared", *untraced, *objects, *link))

    def built_objects(self) -> Mapping[str, BuiltObject]:
        return self.built

    def places(self) -> Iterable[str]:
        yield from [self.library] if self.library else self.sources
        yield from (word for words in (*self.sources.values(), self.link) for word in words)

    def modules(self) -> Iterable[str]:
        return [self.library or next(iter(self.sources))]

    def may_quote(self, file: Path) -> bool:
        return file.suffix != ".py"  # Its stacks name only the files that the build read.


class Binding(msgspec.Struct, frozen=True):
    """The kernel in ExecuTorch's registry that implements an op."""

    kernel: str
    parameters: tuple[Parameter, ...]
    depends_on_data: bool = False  # For the size of an output.
    function: str = ""  # Its unboxed form in C++, with its namespaces.
    header: str = ""  # Declares that, unless every kernel test suite includes it already.


class ExecuTorchOrigin(Origin, frozen=True):
    TEMPLATE: ClassVar[str] = "executorch"
    SOURCE: ClassVar[str] = "repro.cpp"
    TEST_TEMPLATE: ClassVar[str] = "gtest"
    BRIEF_TEMPLATE: ClassVar[str] = "brief/executorch"

    command: Command  # Compiles `SOURCE`, and links it with the kernels.
    bindings: dict[str, Binding]

    def build_steps(self, op: str) -> tuple[Command, ...]:
        return (self.command,)

    def places(self) -> Iterable[str]:
        return self.command[1:]


class LoweredOrigin(Origin, frozen=True):
    TEMPLATE: ClassVar[str] = "compiler"

    driver: str
    options: dict[str, object]
    stages: tuple[str, ...]
    lowerings: tuple[str | None, ...]

    def places(self) -> Iterable[str]:
        return [text for text in map(str, self.options.values()) if text.startswith("/")]

    def modules(self) -> Iterable[str]:
        return self.places()
