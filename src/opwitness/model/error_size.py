"""How wrong the values of an output are."""

import sys
from collections.abc import Sequence

import msgspec

# Errors of one defect are within this factor of one another, or are linked by a chain of such.
FAR = 16
# The room that is left above an error that is the same from run to run, or from case to case.
NEAR = 4
_ENOUGH_TO_TELL = 8
_NEGLIGIBLE = 1e-15  # Errors among subnormals differ by any factor, and are all below this.


class ErrorSize(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The largest error among an output's wrong elements, measured in each of three ways."""

    relative: float = 0.0  # As a share of the call's largest magnitude, or of 1 if that is less.
    absolute: float | None = None  # `None` in a limit means that any is allowed.
    non_finite: bool = False  # A NaN or an infinity has come or gone.

    def exceeds(self, other: "ErrorSize", factor: float) -> bool:
        """Whether this error is more than `factor` times the other, by any of the measures."""
        if self.non_finite and not other.non_finite:
            return True
        if other.absolute is not None and (self.absolute or 0) > factor * other.absolute:
            return True
        return self.relative > factor * other.relative

    @property
    def share(self) -> float:
        """One number for the error, in which a wrong NaN or infinity counts as wholly wrong."""
        return max(self.relative, 1.0) if self.non_finite else self.relative

    @property
    def is_gross(self) -> bool:
        """Whether the result bears no resemblance to the right one."""
        return self.non_finite or self.relative * FAR >= 1

    def joined(self, other: "ErrorSize") -> "ErrorSize":
        mine, theirs = self.absolute, other.absolute
        return ErrorSize(
            max(self.relative, other.relative),
            None if mine is None or theirs is None else max(mine, theirs),
            self.non_finite or other.non_finite,
        )

    def __str__(self) -> str:
        parts = [f"off by {self.absolute:g}"] if self.absolute else []
        parts += ["a wrong NaN or infinity"] if self.non_finite else []
        return " and ".join(parts) or "no difference in size"


def limit_for(witness: ErrorSize, others: Sequence[ErrorSize], *, may_overflow: bool) -> ErrorSize:
    """The worst error to expect of a defect, given errors that were seen with its trigger.

    One defect's error grows by degrees, so those beyond a jump are taken for another's. A defect
    that only loses or makes a NaN has no size to go by.
    """
    relative = max(witness.relative, _NEGLIGIBLE)
    for size in sorted(each.relative for each in others):
        if size <= FAR * relative or not witness.relative:
            relative = max(relative, size)
    own = [witness, *(each for each in others if each.relative <= relative)]
    has_plateau = sum(2 * each.relative >= relative for each in own) >= _ENOUGH_TO_TELL
    # Only a constant offset can be told from a larger one by its absolute size.
    offsets = [each.absolute for each in own if each.absolute]
    is_constant = len(offsets) >= _ENOUGH_TO_TELL and max(offsets) <= NEAR * min(offsets)
    # A NaN is no worse than garbage, and is where a loss of precision in a narrow dtype ends.
    is_gross, has_non_finite = ErrorSize(relative).is_gross, any(each.non_finite for each in own)
    is_garbage = is_gross and not is_constant
    non_finite = witness.non_finite or is_garbage or (has_non_finite and (may_overflow or is_gross))
    return ErrorSize(
        rounded(relative * (NEAR if has_plateau else FAR)),
        rounded(max(offsets) * NEAR) if is_constant else None,
        non_finite,
    )


def rounded(size: float) -> float:
    """Round to three digits, as a case file shows it."""
    return min(float(f"{size:.3g}"), sys.float_info.max)
