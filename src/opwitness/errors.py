"""Errors that the user can mend. Commands show them without a traceback and exit with 2."""

import difflib
from collections.abc import Iterable, Sequence

# What a rule or a trait may raise on a call that breaks an earlier rule.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class OpwitnessError(Exception):
    """Bad usage, bad input, or a machine that cannot run the job.

    The first argument is the message, and any others are the lines below it. Each is shown as one
    line, so a newline in a file's name cannot start another.
    """

    def __str__(self) -> str:
        return "\n".join(self.lines)

    @property
    def lines(self) -> tuple[str, ...]:
        return tuple(map(str, self.args))


class FieldError(OpwitnessError):
    """A fault in one field of a file."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"{field}: {cause}" if field else cause)


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A clause to append to an error about `word`; empty if nothing is close."""
    close = difflib.get_close_matches(word[:200], sorted(choices), n=1, cutoff=0.6)
    return f"; did you mean {close[0]!r}?" if close else ""


def printable(text: str) -> str:
    """One line with nothing that a terminal or parser would act on."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def listing(items: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, (", ".join(items[:-1]), items[-1])))
