"""Puts the interpreter in the place of Triton's compiler and driver."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from functools import partialmethod
from types import SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import torch

from opwitness.model.launches import Config
from opwitness.oracles.triton import autotuning, internals, stand_in
from opwitness.oracles.triton.call_state import CallState
from opwitness.oracles.triton.errors import Fault, Obstacle
from opwitness.oracles.triton.internals import Binding
from opwitness.oracles.triton.launch import Launch
from opwitness.oracles.triton.programs import Frame

_MAX_MESSAGE = 300


class KernelDefect(BaseException):
    """A stray access, a race or an endless loop. Like a crash, it is no `Exception`."""


class _Known:
    """What is kept of a kernel between its launches."""

    def __init__(self, function: Any) -> None:
        self.bind = internals.binder_of(function)
        self.compiled: set[str] = set()  # The signatures that the front end has taken.


_known: WeakKeyDictionary[Any, _Known] = WeakKeyDictionary()  # By the Python function.


class CompiledKernel:
    """What a launch returns. Code reads its use of registers, and may launch it again."""

    n_regs, n_spills, n_max_threads = 32, 0, 1024
    metadata = SimpleNamespace(shared=1024, num_warps=4)

    def __init__(self, binding: Binding) -> None:
        self._binding, self.name = binding, binding.function.__name__
        self.updated: set[str] = set()

    def _init_handles(self) -> None:
        pass

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        function, arguments = self._binding.function, self._binding.arguments

        def run(*args: Any, stream: object = None) -> Any:
            given = arguments | dict(zip(arguments, args, strict=False))
            return function.run(grid=grid, warmup=False, **given)

        return run


@contextlib.contextmanager
def interpreting(call: CallState, *, claims_cuda: bool = True) -> Iterator[None]:
    """In the block, Triton's launches are interpreted and checked, and add to `call`."""

    def tuned(tuner: Any, /, *args: Any, **keywords: Any) -> Any:
        return autotuning.interpreted(call, tuner, *args, **keywords)

    attributes = {
        (internals.JITFunction, "run"): partialmethod(_run, call),
        **{(each, "run"): tuned for each in internals.autotuner_classes()},
        **internals.with_driver(stand_in.driver(call, internals.TARGET)),
        **stand_in.cuda_functions(call, internals.CAPABILITY),
    }
    with internals.replaced(attributes), stand_in.CudaOnHost(call, claims=claims_cuda):
        yield


@contextlib.contextmanager
def in_stock_interpreter(config: Config, given: list[torch.Tensor]) -> Iterator[None]:
    """As in a repro that needs no opwitness. It leaves Triton unfit for any other use."""
    internals.use_stock_interpreter()
    internals.check_bounds(given)
    run = autotuning.forcing(dict(config), internals.Autotuner.run)
    with internals.replaced({(internals.Autotuner, "run"): run}):
        yield


def _run(
    function: Any, call: CallState, /, *args: Any, grid: Any, warmup: bool, **keywords: Any
) -> CompiledKernel:
    if (known := _known.get(function.fn)) is None:
        known = _known[function.fn] = _Known(function)
    for hook in function.pre_run_hooks:
        hook(*args, **keywords)
    call.count += 1
    if any(torch.is_tensor(each) and each.is_complex() for each in (*args, *keywords.values())):
        raise NotImplementedError("Triton has no complex dtypes")
    binding = known.bind(args, keywords)
    kernel = CompiledKernel(binding)
    if warmup:
        return kernel
    launch = Launch(call, binding, grid(binding.arguments) if callable(grid) else grid)
    try:
        if function.is_gluon():
            raise Obstacle("Gluon")
        if (signature := _signature(binding)) not in known.compiled:
            _compile(call, binding)  # The interpreter sees only the branches that are taken.
            known.compiled.add(signature)
        with torch.no_grad():
            _interpret(call, binding, launch)
        kernel.updated = launch.updated_arguments()
    except (Fault, Obstacle) as ending:
        call.ending = call.ending or ending
        if isinstance(ending, Obstacle):
            raise NotImplementedError(f"the interpreter cannot run {ending}") from None
        raise (RuntimeError if ending.status == "rejected" else KernelDefect)(str(ending)) from None
    finally:
        launch.close()
    return kernel


def _signature(binding: Binding) -> str:
    """The arguments' types and the flags. Sizes are left out, for there are too many."""
    pairs = zip(binding.arguments.values(), binding.specialization, strict=True)
    return repr([type(v) if type(v) in (int, float) else _flag(v, t) for v, (t, _) in pairs])


def _flag(value: Any, type_name: Any) -> object:
    return value if type_name == "constexpr" and isinstance(value, bool | str | None) else type_name


def _interpret(call: CallState, binding: Binding, launch: Launch) -> None:
    """An error is the kernel's only if the compiler's front end has one too."""
    try:
        launch.run()
    except MemoryError:
        raise
    except Exception as error:
        _compile(call, binding)
        cause = error.__cause__ or error
        raise Obstacle(f"{launch.frame.place} ({type(cause).__name__})") from None


def _compile(call: CallState, binding: Binding) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            binding.run_front_end()
    except internals.CompilationError as error:
        call.refusal = _refusal(binding.function, error)
        raise


def _refusal(function: Any, error: Any) -> Fault:
    """At the innermost of the user's functions, which each error's cause leads to."""
    node, inner = error.node, error
    while inner.__cause__:
        inner = inner.__cause__
        if callee := internals.function_with(getattr(inner, "src", None)):
            function, node = callee, inner.node
    file, line = internals.place_of(function)
    frame = Frame(function.__name__, file, line + getattr(node, "lineno", 1) - 1, None)
    said = getattr(inner, "error_message", None) or inner
    said = f"no form for {inner}" if isinstance(inner, KeyError) else str(said)
    first_line = said.strip().partition("\n")[0]
    message = f"{function.__name__} does not compile: {first_line[:_MAX_MESSAGE]}"
    fault = Fault("rejected", message, frame.function, frame.lines())
    # Generators copy a function into many files, and which one is used may depend on earlier calls.
    fault.site = f"line {frame.line - line + 1} of {frame.function}"
    return fault
