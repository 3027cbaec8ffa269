"""Why a derivative was not judged. These are stored in `run.json`."""

import re

from opwitness.model.outcome import Outcome

KINK = "the derivative has a kink or a tie"
NO_DERIVATIVE = "autograd gives no derivative"
NO_MODE = "a mode of differentiation is not supported"
NO_REFERENCE = "no derivative could be taken in float32 or float64"
EXTREME = "an extreme value reaches the derivative"
RANDOM = "the derivative is of random values"
SURROGATE = "the gradient is a surrogate, by design"
SAVED = "the op takes results that its forward pass saved"
TOO_FINE = "the inputs are too fine for a half dtype, and there is no reference"
DUPLICATES = "two values may be written to one place"
SINGULAR = "the matrix is singular or degenerate"
OF_LAYOUT = "the derivative depends on where the elements lie"
OTHER_OUTPUTS = "rounding changes the outputs that are differentiated"
OVERWRITTEN = "the contract lets one pass overwrite what a second would need"
CUSTOM_OP = "PyTorch's forward mode takes a custom op for a constant"

_STATED_LIMIT = re.compile(
    r"not (yet |currently )?(implemented|support|differentiable)|n't support|only support"
    r"|no autograd formula|ill-defined|unsupported|must (implement|override)|is undefined"
    r"|does not require grad|requires? .* for .*derivative|(cannot|can't) .* requires? grad",
    re.IGNORECASE,
)


class UnjudgedError(Exception):
    """Its argument is the reason."""


def states_a_limit(refusal: Outcome) -> bool:
    return refusal.status == "unsupported" or bool(_STATED_LIMIT.search(refusal.message))
