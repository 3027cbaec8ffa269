"""Finds ExecuTorch's headers and libraries, and builds the shim against them."""

import hashlib
import importlib.metadata
import importlib.util
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.kernels_c import build, build_cache, toolchain
from opwitness.kernels_c.build_progress import BuildProgress
from opwitness.system import extras
from opwitness.system.files import digest_of

_HOME = Path(__file__).resolve().parent
_HEADER = "executorch/runtime/kernel/operator_registry.h"
_RUNTIME = "libexecutorch.so"
_SHIM_FLAGS = ("-shared", "-fPIC", "-g", "-O1", "-Wall", "-Wextra")
# Parts of the names of the libraries to link. A backend or a tool would only slow every start.
_NEEDED = ("kernel", "ops", "threadpool", "_core")


@dataclass(frozen=True)
class Installation:
    version: str  # The Python package's, which a build of one's own need not share.
    package: Path
    include: Path
    libraries: tuple[Path, ...]

    @property
    def is_sanitized(self) -> bool:
        return any(map(toolchain.has_asan, self.libraries))

    @property
    def is_wheel(self) -> bool:
        return self.libraries[0].is_relative_to(self.package)

    @cached_property
    def digest(self) -> str:
        """A digest of the libraries' content."""
        digests = "".join(map(digest_of, self.libraries))
        return hashlib.sha256(digests.encode()).hexdigest()

    @property
    def versions(self) -> dict[str, str]:
        """The versions to report. A user's own build states none, so its digest stands in."""
        if self.is_wheel:
            return {"executorch": self.version}
        return {"executorch": f"build {self.digest[:12]}", "executorch.exir": self.version}

    def command(self, source: str) -> list[str]:
        """The arguments that compile `source` and link it with the kernels."""
        c10 = self.include / "executorch/runtime/core/portable_type/c10"
        return [
            *("-std=c++17", "-DC10_USING_CUSTOM_GENERATED_MACROS"),
            *("-isystem", str(self.include), "-isystem", str(c10)),
            source,
            # Nothing names a kernel library's symbols: it registers them as it loads.
            "-Wl,--no-as-needed",
            *map(str, self.libraries),
            f"-Wl,-rpath,{self.libraries[0].parent}",
            "-Wl,--disable-new-dtags",  # Or LD_LIBRARY_PATH could put other libraries first.
        ]


def find_installation(folder: Path | None) -> Installation:
    """Find the wheel's files, or a user's own build in a folder with `include/` and `lib/`."""
    spec = importlib.util.find_spec("executorch")
    try:
        version = importlib.metadata.version("executorch")
    except importlib.metadata.PackageNotFoundError:
        spec = None
    if spec is None or not spec.submodule_search_locations:
        raise OpwitnessError(f"ExecuTorch is not installed; {extras.how_to_install('executorch')}")
    packages = [Path(each).resolve() for each in spec.submodule_search_locations]
    package = next((each for each in packages if (each / "exir").is_dir()), packages[0])
    root = folder.resolve() if folder else package
    homes = [root / name for name in ("lib", "lib64", "") if (root / name / _RUNTIME).is_file()]
    if not homes or not (root / "include" / _HEADER).is_file():
        missing = f"{root} has no " + (f"include/{_HEADER}" if homes else f"lib/{_RUNTIME}")
        cause = missing if folder else f"the layout of executorch {version} is not known: {missing}"
        like = f"A build must be laid out like the wheel of {extras.EXTRAS['executorch'][0]}."
        advice = like if folder else extras.advice_on_failure("executorch")
        raise OpwitnessError(f"{cause}.", advice)
    libraries = sorted(homes[0].glob("*.so"))
    others = [each for each in libraries if any(word in each.name for word in _NEEDED)]
    return Installation(version, package, root / "include", (homes[0] / _RUNTIME, *others))


def build_shim(installation: Installation) -> Path:
    arguments = [*_SHIM_FLAGS, f"-I{build.INCLUDE}", f"-I{build.HARNESS}"]
    if any("threadpool" in library.name for library in installation.libraries):
        arguments.append("-DOW_HAS_THREADPOOL")
    arguments += installation.command(str(_HOME / "shim.cpp"))
    ours = [file for each in (_HOME, build.INCLUDE, build.HARNESS) for file in each.glob("*.h")]
    content = b"".join(path.read_bytes() for path in sorted([*ours, _HOME / "shim.cpp"]))
    content += installation.digest.encode()  # A rebuilt library may have come with other headers.
    with BuildProgress("the shim for ExecuTorch", 1) as progress:
        compiler, shown = toolchain.cxx_compiler(), progress.compiling("shim.cpp")
        return build_cache.cached_product(
            compiler, arguments, _HOME, content, ".so", while_building=shown
        )
