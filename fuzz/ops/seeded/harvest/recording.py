"""Records the ATen calls that a function makes, forward and backward."""

import contextlib
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import torch

from opwitness.fuzz.ops.inferred.live_calls import UnholdableError, case_arguments
from opwitness.fuzz.ops.seeded import catalog
from opwitness.model.case import Args
from opwitness.oracles.numerics.reference_calls import contiguous
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.modes import PlainDispatchMode
from opwitness.oracles.pytorch.nested import mapped, tensors_of
from opwitness.oracles.pytorch.tensors import TORCH_DTYPES

MOST_ELEMENTS = 6000  # In a call's tensors, and in its results.
_DEEPEST = 4
# Kernels call such ops as `empty` and `view` all the time, so few calls to each op are kept.
_MOST_CALLS, _MOST_INNER_CALLS = 40, 8


class Recorded(NamedTuple):
    op: str
    args: Args
    is_inner: bool  # Another op's kernel made the call.


@cache
def is_seeded(name: str) -> bool:
    """Whether an op needs seed calls of its own."""
    return catalog.has(name) and not (catalog.why_left_out(name) or catalog.functional_form(name))


def can_be_held(values: Any) -> bool:
    tensors = tensors_of(values)
    return all(map(_is_plain, tensors)) and sum(t.numel() for t in tensors) <= MOST_ELEMENTS


def _is_plain(tensor: torch.Tensor) -> bool:
    is_dense = tensor.layout is torch.strided and not tensor.is_nested and tensor.is_cpu
    has_data = is_dense and (tensor.data_ptr() or not tensor.numel())
    return bool(has_data) and tensor.dtype in TORCH_DTYPES.values()


class Recorder(PlainDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.calls: list[Recorded] = []
        self._counts: Counter[tuple[str, bool]] = Counter()
        self._depth = 0

    def start_group(self) -> None:
        """Make room for more calls to each op, since those that follow are of another kind."""
        self._counts.clear()

    def record(self, function: Callable[..., Any], args: Any, kwargs: Any) -> None:
        """Run it with autograd, and then without, which shows composite ops too."""
        args, kwargs = mapped((args, kwargs), _as_tensor_with_history)
        if any(each.requires_grad for each in tensors_of((args, kwargs))):
            with contextlib.suppress(Exception), self:
                results = [t for t in tensors_of(function(*args, **kwargs)) if t.requires_grad]
                torch.autograd.backward(results, [torch.randn_like(each) for each in results])
        with contextlib.suppress(Exception), torch.inference_mode():
            args, kwargs = mapped((args, kwargs), _copy)
            with self:
                function(*args, **kwargs)

    def __torch_dispatch__(
        self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = str(op), kwargs or {}
        key = name, self._depth > 0
        has_room = self._counts[key] < (_MOST_INNER_CALLS if self._depth else _MOST_CALLS)
        if not (has_room and name.startswith("aten.") and can_be_held((args, kwargs))):
            return op(*args, **kwargs)
        self._counts[key] += 1
        # Taken before the call, which may change its arguments, and kept only if it succeeds.
        held = _held(name, args, kwargs)
        result = self._call(op, args, kwargs)
        if held is not None and can_be_held(result):
            self.calls.append(Recorded(_owner(name), held, self._depth > 0))
        return result

    def _call(self, op: Any, args: Sequence[Any], kwargs: Any) -> Any:
        """Call an op, and also record the calls that its kernel makes."""
        is_lazy = any(each.is_conj() or each.is_neg() for each in tensors_of((args, kwargs)))
        if is_lazy or self._depth >= _DEEPEST or not torch.is_inference_mode_enabled():
            return op(*args, **kwargs)
        self._depth += 1
        try:
            with self:
                return internals.call_kernel(op, args, kwargs)
        except Exception:  # A mode sees a number for some tensors, and not every op takes it back.
            return op(*args, **kwargs)
        finally:
            self._depth -= 1


def _held(name: str, args: Sequence[Any], kwargs: Any) -> Args | None:
    with contextlib.suppress(UnholdableError):
        if is_seeded(owner := _owner(name)):
            return contiguous(case_arguments(internals.schema_of(owner), args, kwargs))
    return None


@cache
def _owner(name: str) -> str:
    """The op for which a call is a seed. That of an in-place form is its functional form."""
    is_in_place = internals.is_dispatched(name) and not internals.schema_of(name).outs
    return (is_in_place and catalog.functional_form(name)) or name


def _as_tensor_with_history(value: Any) -> Any:
    """A function may write to its arguments, which autograd forbids for a leaf."""
    return value.clone() if isinstance(value, torch.Tensor) and value.requires_grad else value


def _copy(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value
