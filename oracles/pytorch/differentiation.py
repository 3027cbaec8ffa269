"""Takes the derivative that a call asks for. This runs inside a sandbox."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from opwitness.model.derivative import MODES, Derivative
from opwitness.model.outcome import Outcome
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.pytorch import derivatives, internals
from opwitness.oracles.pytorch.modes import PlainDispatchMode
from opwitness.oracles.pytorch.nested import tensors_of
from opwitness.oracles.pytorch.tensors import Memory
from opwitness.oracles.pytorch.widening import InFloat64, in_mode

# Given some of a call's tensors by their labels, it makes the call and lists all of its outputs.
CallWith = Callable[[Mapping[str, torch.Tensor]], Sequence[Any]]

_NOTHING = Tensor(Spec.contiguous("float32", (0,)), b"")
_FORMS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "symmetric": lambda matrix: (matrix + matrix.mH) / 2,
    "lower": torch.tril,
    "upper": torch.triu,
}
# The nodes that stand for a derivative which is not there. They raise only if they are reached.
_MISSING_DERIVATIVES = ("Error", "NotImplemented", "WarnNotImplemented")


class _CustomOps(PlainDispatchMode):
    """Notes whether a function calls an op that is not torch's own."""

    are_called = False

    def __torch_dispatch__(self, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        self.are_called |= not internals.is_built_in(str(op))
        return op(*args, **(kwargs or {}))


def differentiate(
    call: CallWith, tensors: Mapping[str, torch.Tensor], asked: Derivative, memory: Memory
) -> Outcome:
    """Exceptions pass through. One that says that a mode is lacking is a `NotImplementedError`."""
    inputs = [tensors[label].detach().requires_grad_() for label in asked.inputs]

    def every_output(*given: torch.Tensor) -> Sequence[Any]:
        changed = dict(zip(asked.inputs, given, strict=True))
        if (matrix := asked.matrix) and matrix.label in changed:
            changed[matrix.label] = _FORMS[matrix.form](changed[matrix.label])
        return call(changed)

    def f(*given: torch.Tensor) -> list[torch.Tensor]:
        outputs = every_output(*given)
        return [outputs[at] for at in asked.outputs]

    with torch.set_grad_enabled(True), _widened() if asked.is_widened else contextlib.nullcontext():
        if asked.mode is None:
            results = [each if torch.is_tensor(each) else None for each in every_output(*inputs)]
            untracked = (at for at, each in enumerate(results) if not _is_tracked(each))
            return Outcome("ok", _read(results, memory), gaps=tuple(untracked))
        mode = MODES[asked.mode]
        if mode.order > 1 or (mode.is_directional and not mode.uses_forward_mode):
            _require_second_order(f, inputs, _uploaded(asked.cotangents, memory))
        given = [asked.cotangents, *filter(None, (asked.direction, asked.tangents))]
        uploaded = (_uploaded(each, memory) for each in given)
        result = getattr(derivatives, mode.function)(f, inputs, *uploaded)
        results = [result] if mode.is_directional else list(result)
        calls_custom_op = mode.uses_forward_mode and _calls_custom_op(f, inputs)
    missing = tuple(at for at, each in enumerate(results) if each is None)
    return Outcome("ok", _read(results, memory), gaps=missing, calls_custom_op=calls_custom_op)


def warm_up() -> None:
    """Pay for the imports of `torch.func` once, before forking, and not in every child.

    It runs no backward pass, since that may start threads which a fork would lack.
    """
    internals.import_dynamo()
    torch.func.jvp(torch.sin, (torch.ones(1),), (torch.ones(1),))


@contextlib.contextmanager
def _widened() -> Iterator[None]:
    with sdpa_kernel(SDPBackend.MATH), in_mode(InFloat64()):  # type: ignore[no-untyped-call]
        yield


def _is_tracked(output: torch.Tensor | None) -> bool:
    return output is not None and output.requires_grad and output.layout is torch.strided


def _uploaded(tensors: Sequence[Tensor], memory: Memory) -> list[torch.Tensor]:
    return [memory.upload(each).tensor for each in tensors]


def _read(results: Sequence[torch.Tensor | None], memory: Memory) -> tuple[Tensor, ...]:
    # The copy gives memory to a tensor of zeros that autograd has left without any.
    dense = (each if each is None else each.detach().to_dense().clone() for each in results)
    return tuple(_NOTHING if each is None else memory.download(each) for each in dense)


def _calls_custom_op(f: derivatives.Function, inputs: Sequence[torch.Tensor]) -> bool:
    with _CustomOps() as mode:  # type: ignore[no-untyped-call]
        f(*inputs)
    return bool(mode.are_called)


def _require_second_order(
    f: derivatives.Function, inputs: Sequence[torch.Tensor], cotangents: Sequence[torch.Tensor]
) -> None:
    """`autograd.grad` would leave out, in silence, what `backward` refuses to differentiate."""
    cotangents = [each.requires_grad_() for each in cotangents]
    gradients = tensors_of(derivatives.reverse_with_graph(f, inputs, cotangents))
    names = (node.name().rpartition("::")[2] for node in _nodes_behind(gradients))
    is_opaque = any(not each.requires_grad and each.any() for each in gradients)
    is_constant = not any(each.requires_grad for each in gradients)
    if is_opaque or is_constant or any(name in _MISSING_DERIVATIVES for name in names):
        raise NotImplementedError("its backward pass has no derivative")


def _nodes_behind(tensors: Sequence[torch.Tensor]) -> Iterator[Any]:
    waiting: list[Any] = [each.grad_fn for each in tensors]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [each for each, _ in node.next_functions]
            yield node
