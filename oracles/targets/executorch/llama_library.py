"""The wheel's `llama` kernels, which are in a library apart from the others.

That library links torch. So it has a worker of its own, and only its ops' repros link it.
"""

import sysconfig
from pathlib import Path

from opwitness.kernels_c import build_cache, toolchain
from opwitness.kernels_c.build_progress import BuildProgress
from opwitness.kernels_c.executorch.installation import Installation
from opwitness.model.origin import Command, ExecuTorchOrigin

_LIBRARY = "extension/llm/custom_ops/libcustom_ops_aot_lib.so"


class LlamaOrigin(ExecuTorchOrigin, frozen=True):
    llama_flags: Command = ()

    def build_steps(self, op: str) -> tuple[Command, ...]:
        return ((*self.command, *(self.llama_flags if op.startswith("llama.") else ())),)


def find_library(installation: Installation) -> Path | None:
    """`None` for a build of one's own, whose `llama` kernels are linked with its others."""
    library = installation.package / _LIBRARY
    return library if installation.is_wheel and library.is_file() else None


def link_flags(library: Path) -> Command:
    """The flags that add the library to a program which links the other kernels."""
    # It also names the Python bindings, of which it uses nothing, and which only an interpreter
    # can load. The loader does not look for them if the program itself has their name.
    bindings = f"_C{sysconfig.get_config_var('EXT_SUFFIX')}"
    return (
        str(library),
        f"-Wl,-rpath,{library.parent}",
        f"-Wl,-soname,{bindings}",
        "-Wl,--allow-shlib-undefined",
    )


def link_with_shim(library: Path, shim: Path) -> Path:
    """A library with no code, which loads both."""
    arguments = ["-shared", "-Wl,--no-as-needed", str(shim), *link_flags(library)]
    with BuildProgress("the shim for ExecuTorch's llama kernels", 1) as progress:
        return build_cache.cached_product(
            toolchain.cxx_compiler(),
            arguments,
            library.parent,
            b"",
            ".so",
            while_building=progress.compiling(library.name),
        )
