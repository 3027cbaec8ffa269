"""A new kind of defect: a zero with the wrong sign, which the built-in checks allow."""

from opwitness.model.kinds import KINDS
from opwitness.model.kinds.base import Kind


class ZeroSign(Kind):
    def cause_in_route(self, symptom, route):
        """An op has one such defect, whichever dtypes and layouts lead to it."""
        return ()

    def has_one_cause(self, symptom, route):
        return True

    def is_alike(self, mine, routes, other, features):
        return other == mine


ASSERTION = """\
sign = torch.signbit(got.flatten()[{{ assertion.position }}]).item()
assert sign == {{ assertion.expected }}, "the zero has the wrong sign"
"""

ZERO_SIGN = KINDS.register(ZeroSign("zero-sign", assertion=ASSERTION))
