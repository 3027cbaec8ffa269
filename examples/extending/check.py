"""A new check: each zero in a kernel's result must have the sign of eager's."""

import numpy as np
from kind import ZERO_SIGN

from opwitness.model.dtypes import is_float
from opwitness.model.paths import KERNEL
from opwitness.model.problem import Assertion
from opwitness.oracles.checks.registry import CHECKS, Check


def keeps_the_sign_of_zero(seen):
    if not (seen.is_answer and seen.call.eager.ok):
        return
    pairs = zip(seen.outcome.outputs, seen.call.eager.outputs, strict=False)
    for output, (got, right) in enumerate(pairs):
        if not is_float(got.dtype) or (got.dtype, got.shape) != (right.dtype, right.shape):
            continue
        mine, eagers = got.numbers(), right.numbers()
        wrong = (mine == 0) & (eagers == 0) & (np.signbit(mine) != np.signbit(eagers))
        if wrong.any():
            at = int(wrong.argmax())
            element = seen.name_element(output, got.element_at(at))
            is_negative = bool(np.signbit(eagers[at]))
            assertion = Assertion(ZERO_SIGN.name, expected=is_negative, position=at, output=output)
            yield seen.problem(ZERO_SIGN, f"{element} is {mine[at]}, not {eagers[at]}", assertion)


CHECKS.register(Check("zero signs", keeps_the_sign_of_zero, [KERNEL], needs_difference=True))
