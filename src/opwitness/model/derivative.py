"""The ways to take a derivative, and a request to take one.

Every mode differentiates one number: the sum of the outputs, each weighted by its cotangent. A
complex element counts as its two parts.
"""

from typing import Literal, NamedTuple

import msgspec

from opwitness.model.tensor import Tensor

# The key under which a call holds its `Derivative`. No parameter can have this name.
DERIVATIVE = "(derivative)"


class Mode(NamedTuple):
    name: str  # Stored in case files. With underscores, a function in `pytorch/derivatives.py`.
    words: str
    order: int = 1
    is_directional: bool = False  # It gives one number, along tangents, and not one per element.
    uses_forward_mode: bool = False
    repeats: bool = False  # It needs the inputs and the incoming gradient to outlast a pass.

    @property
    def function(self) -> str:
        return self.name.replace("-", "_")


REVERSE = Mode("reverse", "reverse mode")
# Simplest first.
MODES = {
    mode.name: mode
    for mode in (
        REVERSE,
        Mode("reverse-with-graph", "reverse mode with `create_graph`"),
        Mode("reverse-after-another-call", "reverse mode after another forward call"),
        Mode("reverse-twice", "a second backward pass", repeats=True),
        Mode("func-vjp", "`torch.func.vjp`"),
        Mode("forward", "forward mode", is_directional=True, uses_forward_mode=True),
        Mode(
            "through-cotangents",
            "the backward pass's own backward pass",
            is_directional=True,
            repeats=True,
        ),
        Mode("reverse-over-reverse", "reverse mode twice over", 2, repeats=True),
        Mode(
            "forward-over-reverse",
            "forward mode over reverse mode",
            2,
            uses_forward_mode=True,
            repeats=True,
        ),
        Mode("forward-over-forward", "nested `torch.func.jvp`", 2, True, uses_forward_mode=True),
    )
}


class MatrixForm(msgspec.Struct, frozen=True):
    """An input that is first made symmetric or triangular, as the op's gradient assumes."""

    label: str
    form: Literal["symmetric", "lower", "upper"]


class Derivative(msgspec.Struct, frozen=True):
    """Asks for a derivative of a call in place of its outputs."""

    inputs: tuple[str, ...]  # The labels of the tensors that need a gradient.
    # Without one, the outputs are given. Those that autograd does not track are then `gaps`.
    mode: str | None = None
    outputs: tuple[int, ...] = ()  # The positions of those that have a cotangent.
    cotangents: tuple[Tensor, ...] = ()
    direction: tuple[Tensor, ...] = ()  # For each input. A second order is first taken along it.
    tangents: tuple[Tensor, ...] = ()  # For each input, in a directional mode.
    matrix: MatrixForm | None = None
    is_widened: bool = False  # Every operation is done in float64, whatever the function casts to.


class DerivativeRules(NamedTuple):
    """What the author of a kernel has said about its derivatives."""

    are_wanted: bool = False  # They are judged even without `--gradients`.
    inputs: tuple[str, ...] = ()  # The arguments that have one, if not every float tensor does.
