"""Whether a target that a stored file names is the one that is running."""

import os
from pathlib import Path

# These are followed by a backend, which is other code than the name alone stands for.
_WITH_BACKENDS = ("compile", "executorch-pte")
_WITH_PATHS = ("c", "executorch", "extension", "python")
_ON = " --device "


def on_device(target: str, device: str) -> str:
    """The name under which a target's kernels on a device are stored. It leaves out the index."""
    return f"{target}{_ON}{device.partition(':')[0]}" if device else target


def without_device(target: str) -> tuple[str, str]:
    """The target and the device that `on_device` joined."""
    name, _, device = target.partition(_ON)
    return name, device.lower()


def is_same_target(stored: str, running: str, stored_in: Path) -> bool:
    (stored, device), (running, running_device) = map(without_device, (stored, running))
    if device != running_device:
        return False
    scheme, _, place = located(stored, stored_in).partition(":")
    running_scheme, _, running_place = running.partition(":")
    is_same_place = place == running_place or (
        bool(place and running_place) and _resolved(place) == _resolved(running_place)
    )
    return scheme.lower() == running_scheme.lower() and is_same_place


def holds_for(stored: str, running: str, stored_in: Path) -> bool:
    """What is recorded against a library holds for one's own build of it too."""
    is_own_build = stored.lower() == running.partition(":")[0].lower() not in _WITH_BACKENDS
    return (is_own_build and _ON not in running) or is_same_target(stored, running, stored_in)


def located(target: str, stored_in: Path) -> str:
    """The target as it is named from the current folder."""
    name, device = without_device(target)
    scheme, _, place = name.partition(":")
    if not is_path(scheme, place):
        return target
    return on_device(f"{scheme}:{located_path(place, stored_in)}", device)


def is_path(scheme: str, place: str) -> bool:
    """Whether the place in a target `scheme:place` is a file or a folder."""
    return scheme in _WITH_PATHS and bool(place) and (scheme != "python" or names_a_file(place))


def located_path(place: str, stored_in: Path) -> str:
    """Resolve a path against the nearest folder above `stored_in` that has it, if any."""
    if place.startswith(("/", "~")):
        return place
    for folder in Path(os.path.abspath(stored_in)).parents:  # noqa: PTH100 (links stay as they are)
        if os.path.exists(folder / place):  # noqa: PTH110 (a name may be too long for `Path`)
            return os.path.relpath(folder / place)
    return place


def as_stored_in(corpus: Path, target: str) -> str:
    """The name under which a corpus finds the target from any current folder."""
    name, device = without_device(target)
    scheme, _, place = name.partition(":")
    if scheme not in _WITH_PATHS or not place or not os.path.exists(_resolved(place)):  # noqa: PTH110
        return target
    home = corpus.resolve().parent
    if not _resolved(place).is_relative_to(home):
        return target
    return on_device(f"{scheme}:{_resolved(place).relative_to(home)}", device)


def names_a_file(place: str) -> bool:
    return place.endswith(".py") or os.sep in place


def _resolved(place: str) -> Path:
    return Path(os.path.expanduser(place)).resolve()  # noqa: PTH111 (an unknown user is no error)
