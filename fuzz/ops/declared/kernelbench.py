"""Reads a file with KernelBench's four names as the declaration of a kernel."""

import contextlib
import itertools
from types import ModuleType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from opwitness.errors import OpwitnessError
from opwitness.fuzz.ops.declared import scaling
from opwitness.fuzz.ops.declared.errors import cause_of
from opwitness.fuzz.ops.declared.kernels import declaration, one_thread
from opwitness.fuzz.ops.registry import register
from opwitness.oracles.targets import declared
from opwitness.oracles.triton import activation

_NAMES = ("Model", "ModelNew", "get_inputs", "get_init_inputs")
_LEAST_SCALED_OPTION = 65  # A smaller argument of a module may be a window or a stride.
_GETTER = """torch.manual_seed(0)
kernel = names["ModelNew"](*{}).requires_grad_(False)"""


class _Resized(TorchFunctionMode):
    """Replaces sizes wherever torch is given them, so that no large tensor is ever made."""

    def __init__(self, resizing: scaling.Resizing) -> None:
        super().__init__()
        self._resizing = resizing

    def __torch_function__(
        self, func: Any, types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = scaling.with_sizes((args, kwargs or {}), self._resizing)
        return func(*args, **kwargs)


def declare_if_problem(module: ModuleType) -> None:
    """Declare `user.ModelNew.default`, if the module has the names and has not declared it yet."""
    names = vars(module)
    if not all(name in names for name in _NAMES) or declared.in_module(module):
        return
    with one_thread(), torch.random.fork_rng(devices=[]), activation.with_gpu():
        try:
            resizing, scales_modules, reference, inputs = _first_that_runs(names)
            options = names["get_init_inputs"]()
            options = scaling.with_sizes(options, resizing) if scales_modules else options
            kernel = _built(names["ModelNew"], options)
        except OpwitnessError:
            raise
        except Exception as error:
            raise OpwitnessError(f"the KernelBench problem raised {cause_of(error)}") from None
    record, call, supports = declaration(
        kernel, reference, examples=[tuple(inputs)], name="ModelNew"
    )
    register(record)
    getter = _GETTER.format(repr(options) if scales_modules else 'names["get_init_inputs"]()')
    declared.add(record.name, declared.Declared(kernel, reference, call, supports, getter, [names]))


def _built(module_class: Any, options: Any) -> torch.nn.Module:
    torch.manual_seed(0)  # As KernelBench does, so that both modules get the same weights.
    module: torch.nn.Module = module_class(*options)
    return module


def _first_that_runs(names: dict[str, Any]) -> tuple[scaling.Resizing, bool, Any, Any]:
    """A way to scale the problem down, whether it applies to `Model` too, that, and its inputs."""
    outline, weights = _outline(names)
    options = names["get_init_inputs"]()
    scales_modules = weights > scaling.LARGEST_EXAMPLE
    numbers = itertools.chain(*(e if isinstance(e, tuple | list) else [e] for e in options))
    large = [n for n in numbers if type(n) is int and n >= _LEAST_SCALED_OPTION and scales_modules]
    failure: Exception = OpwitnessError("the problem is too large, and cannot be scaled down")
    for resizing in scaling.resizings(outline, large):
        try:
            model = _built(
                names["Model"], scaling.with_sizes(options, resizing if scales_modules else {})
            )
            with _Resized(resizing):
                inputs = names["get_inputs"]()
            with torch.no_grad():
                model(*(each.clone() if torch.is_tensor(each) else each for each in inputs))
        except Exception as error:
            failure = error
            continue
        # Built again, since that call may have changed its buffers.
        fresh = _built(
            names["Model"], scaling.with_sizes(options, resizing if scales_modules else {})
        )
        return resizing, scales_modules, fresh, inputs
    raise failure


def _outline(names: dict[str, Any]) -> tuple[Any, int]:
    """The inputs, without values if that is possible, and the number of the module's weights."""
    with contextlib.suppress(Exception), torch.device("meta"):
        weights = names["Model"](*names["get_init_inputs"]()).parameters()
        return names["get_inputs"](), sum(each.numel() for each in weights)
    return names["get_inputs"](), 0
