"""Words for what a user's function raised."""

from opwitness.errors import OpwitnessError
from opwitness.oracles.pytorch.real_calls import refusal


class RuleError(OpwitnessError, ValueError):
    """A user's rule raised. It is a `ValueError`, as a rule may raise once an earlier one fails."""


def cause_of(error: Exception) -> str:
    """As in "ValueError: too short (ops.py:12)"."""
    refused = refusal(error)
    return refused.message + "".join(f" ({each.place})" for each in refused.lines)
