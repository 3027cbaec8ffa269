"""The paths on which a case runs. Other code asks what a path is like, and not what it is named."""

from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, eq=False)
class ExecutionPath:
    name: str  # Stored in corpora and hashed into ids, so it never changes.
    is_pytorch: bool = True  # It is PyTorch's own code, and so exists under every target.
    is_baseline: bool = False  # Other paths are compared with it, and it with the reference.
    has_values: bool = True
    infers_metadata: bool = False  # One formula gives each output's dtype, shape and strides.
    is_composite: bool = False  # It is made of eager ops, and leaves out the op's own checks.


KERNEL = ExecutionPath("kernel", is_pytorch=False)
EAGER = ExecutionPath("eager", is_baseline=True)
FAKE = ExecutionPath("fake", has_values=False, infers_metadata=True)
DECOMPOSITION = ExecutionPath("decomposition", infers_metadata=True, is_composite=True)

PATHS = {path.name: path for path in (KERNEL, EAGER, FAKE, DECOMPOSITION)}


class OnAPath(Protocol):
    @property
    def path(self) -> str: ...


def path_of(item: OnAPath) -> ExecutionPath:
    """The path of a symptom, a record or a run's entry. An unknown one counts as a kernel."""
    return PATHS.get(item.path, KERNEL)
