"""The optional dependencies, and what to tell a user whose own are missing or do not fit."""

import contextlib
import importlib.metadata
import shlex
from collections.abc import Iterator

from packaging.requirements import Requirement

from opwitness.errors import OpwitnessError, listing

# As in pyproject.toml. Each extra's own package comes first.
EXTRAS = {
    "executorch": ("executorch>=1.5.1,<1.6", "torch==2.13.*"),
    "fbgemm": ("fbgemm-gpu-cpu==1.8.*", "torch==2.13.*"),
    "torch-mlir": ("torch-mlir==20261001", "torch>=2.13,<2.17"),
    "triton": ("triton==3.7.*",),
    "dask": ("dask[distributed]>=2025.1",),
}


def installed_version(extra: str) -> str | None:
    return _version_of(Requirement(EXTRAS[extra][0]))


def how_to_install(extra: str) -> str:
    command = f"`pip install '.[{extra}]'` in a checkout of opwitness"
    return f"{command} installs {listing(EXTRAS[extra])}"


def mismatch(extra: str) -> str:
    """Which installed packages are outside the extra's versions, and the cure. Empty if none is."""
    versions = {each: _version_of(Requirement(each)) for each in EXTRAS[extra]}
    wrong = [
        each
        for each, version in versions.items()
        if version and not Requirement(each).specifier.contains(version, prereleases=True)
    ]
    if not wrong:
        return ""
    have = [f"{Requirement(each).name} {version}" for each, version in versions.items() if version]
    return (
        f"This environment has {listing(have)}, but the versions known to work together are "
        f"{listing(EXTRAS[extra])}. `pip install {shlex.join(wrong)}` installs what fits."
    )


def advice_on_failure(extra: str) -> str:
    """What to do about an extra that is installed and does not load."""
    name = Requirement(EXTRAS[extra][0]).name
    if not (version := installed_version(extra)):
        return f"The package {name} is not installed; {how_to_install(extra)}."
    return mismatch(extra) or (
        f"{name} {version} is known to work with this torch, so its files may be damaged, or "
        f"shared with another package. `pip install --force-reinstall --no-deps {name}=={version}` "
        "replaces them."
    )


@contextlib.contextmanager
def loading(extra: str) -> Iterator[None]:
    """Add advice to an error in the block, which loads the extra's library."""
    try:
        yield
    except OpwitnessError as error:
        raise OpwitnessError(*error.lines, advice_on_failure(extra)) from None


def _version_of(requirement: Requirement) -> str | None:
    try:
        return importlib.metadata.version(requirement.name)
    except importlib.metadata.PackageNotFoundError:
        return None
