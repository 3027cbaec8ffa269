"""How wrong the values of an output are."""

import msgspec

# Errors count as alike unless one is more than this many times the other.
FAR = 16


class ErrorSize(msgspec.Struct, frozen=True, omit_defaults=True):
    """The largest error among an output's wrong elements, measured in each of three ways."""

    relative: float = 0.0  # As a share of the call's largest magnitude, or of 1 if that is less.
    absolute: float | None = None  # `None` in a limit means that any is allowed.
    non_finite: bool = False  # A NaN or an infinity has come or gone.

    def exceeds(self, limit: "ErrorSize", factor: float = FAR) -> bool:
        """Whether this error is more than `factor` times the other, by any of the measures."""
        if self.non_finite and not limit.non_finite:
            return True
        if limit.absolute is not None and (self.absolute or 0) > factor * limit.absolute:
            return True
        return self.relative > factor * limit.relative

    @property
    def is_gross(self) -> bool:
        """Whether the result bears no resemblance to the right one."""
        return self.non_finite or self.relative * FAR >= 1
