"""How a repro builds and loads an extension."""

from opwitness.kernels_c import toolchain
from opwitness.kernels_c.build import WRAP_MALLOC
from opwitness.kernels_c.compiling import INCLUDE, Object
from opwitness.kernels_c.options import BuildOptions
from opwitness.kernels_c.torch_harness import (
    ALLOCATOR,
    MODULE_NAME,
    PYTHON_HEADERS,
    torch_link_flags,
)
from opwitness.model.origin import Command, ExtensionOrigin
from opwitness.oracles.targets.c import built_objects
from opwitness.oracles.targets.extension.host import Extension
from opwitness.oracles.targets.extension.loading import TORCH


def repro_recipe(extension: Extension, options: BuildOptions) -> ExtensionOrigin:
    library = extension.library
    allocator = next(each for each in library.harness if each.source == ALLOCATOR)
    objects = [*library.objects, allocator]
    command = [each for each in library.command if each not in ("-Wall", "-Wextra")]
    command.remove(f"-I{INCLUDE}")
    binaries, module = extension.binaries, extension.contents.module
    common = options.flags_for(is_cpp=False) if library.sources else []
    torchs = torch_link_flags(TORCH, with_python=bool(module))
    substitute = extension.enter().substitute
    asan = "libasan.so" if not toolchain.is_clang(library.program) else binaries.runtimes[0].name
    return ExtensionOrigin(
        program=library.program,
        compiler=(*command, "-fPIC"),
        sources={str(each.source): _flags_of(each) for each in objects},
        allocator=str(ALLOCATOR),
        untraced=str(INCLUDE / "opwitness_untraced.h"),
        link=(*common, *dict.fromkeys((*library.link, "-lstdc++")), *torchs),
        wrap=WRAP_MALLOC,
        built=built_objects(objects),
        runtimes=(asan, "libstdc++.so.6"),
        library=str(binaries.extension) if binaries.is_prebuilt else None,
        module=module.name if module else None,
        module_names=tuple(sorted(substitute.module_names)),
        other_builds=tuple(sorted(substitute.libraries)),
    )


def _names_its_module(compiled: Object) -> bool:
    files = (compiled.source, *compiled.included)
    return any(toolchain.mentions(each, MODULE_NAME.encode()) for each in files)


def _flags_of(compiled: Object) -> Command:
    """Those that bind Python are left out where they are not needed, for a short bug report."""
    if "Python.h" in compiled.system_headers or _names_its_module(compiled):
        return compiled.flags
    return tuple(
        each for each in compiled.flags if each != PYTHON_HEADERS and MODULE_NAME not in each
    )
