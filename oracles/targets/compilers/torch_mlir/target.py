"""The `torch-mlir` target."""

import re

from opwitness.errors import OpwitnessError
from opwitness.oracles.numerics.default_tolerances import TORCH_MLIR
from opwitness.oracles.targets.compilers.executor import CompilerExecutor
from opwitness.oracles.targets.compilers.stack import Failure, Stack, first_line
from opwitness.oracles.targets.target import Target
from opwitness.system import extras

# Export is PyTorch's, and the passes after linalg are our choice.
_NOT_ITS_OWN = ("export", "compiling the loops")
_LACKING = re.compile(
    r"NotImplemented|[Uu]nimplemented|[Uu]nsupported|not (yet |currently )?(support|implement)"
    r"|only\b.*\bsupport|failed to legalize operation '"
    r"|found an op that was marked as backend illegal|must be static"
)
# The importer looks up dtypes, ops and the types of their arguments in tables.
_NOT_IN_A_TABLE = re.compile(
    r"KeyError: (torch\.\w+$|<class |<OpOverload|<built-in function |'(torch\.)?(aten|prims)\.)"
)


def _explain(failure: Failure) -> str | None:
    if failure.error and failure.stage in _NOT_ITS_OWN:
        return None
    if not failure.error:
        printed = failure.printed
        return first_line(printed, "Assertion|UNREACHABLE|ERROR") or first_line(printed)
    cause = first_line(failure.error, "^error: ") or first_line(failure.error)
    if _LACKING.search(cause) or (failure.stage == "import" and _NOT_IN_A_TABLE.match(cause)):
        return None
    return re.sub(r"^error: (\S+:\d+:\d+: |unknown: )?", "", cause)


_LOWERINGS = ("lowering to the torch backend", "lowering to linalg")
STACK = Stack(
    "torch_mlir.driver",
    ("export", "import", *_LOWERINGS, "compiling the loops", "execution"),
    _explain,
    lowerings=(None, "own-decompositions"),
    seconds=30,
    shrinking_budget=60,
    default_tolerance=TORCH_MLIR,
)


def load_torch_mlir() -> Target:
    version = extras.installed_version("torch-mlir")
    if version is None:
        raise OpwitnessError(f"torch-mlir is not installed; {extras.how_to_install('torch-mlir')}")
    with extras.loading("torch-mlir"):
        return Target("torch-mlir", CompilerExecutor(STACK), versions={"torch-mlir": version})
