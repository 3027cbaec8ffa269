"""The `compile` targets."""

import re

import torch

from opwitness.errors import OpwitnessError, suggestion
from opwitness.model.outcome import Status
from opwitness.oracles.loading.imports import Imports
from opwitness.oracles.pytorch import internals
from opwitness.oracles.targets.compilers.executor import CompilerExecutor
from opwitness.oracles.targets.compilers.stack import Failure, Stack, first_line
from opwitness.oracles.targets.target import Target

# Dynamo declining to trace, or a backend saying that it lacks something.
_LACKING = re.compile(
    r"^(Unsupported|UserError|FailOnRecompileLimitHit)|NotImplementedError|GuardOnDataDependent"
)
_COMPILER_DIED = re.compile(r"internal compiler error|frontend command failed due to signal")


def _status(failure: Failure) -> Status:
    return "crash" if _COMPILER_DIED.search(failure.error) else "rejected"


def _explain(failure: Failure) -> str | None:
    if _LACKING.search(failure.error) and _status(failure) != "crash":
        return None
    return first_line(failure.error, r"error: ") or first_line(failure.error)


def load_torch_compile(backend: str, imports: Imports) -> Target:
    known = torch.compiler.list_backends(exclude_tags=())
    if backend and backend not in known:
        hint = suggestion(backend, known) or "; --import loads a module that registers one"
        raise OpwitnessError(f"torch.compile has no backend {backend!r}{hint}")
    internals.compile_on_one_thread()
    stack = Stack(
        "torch_compile.driver",
        ("compilation", "execution"),
        _explain,
        {"backend": backend} if backend else {},
        status_of=_status,
        layouts=(),
        seconds=300,
        shrinking_budget=12,
    )
    return Target(f"compile:{backend}".removesuffix(":"), CompilerExecutor(stack, imports))
