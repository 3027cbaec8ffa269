"""What became of one mutant of a kernel."""

import msgspec


class Score(msgspec.Struct, frozen=True):
    place: str
    kind: str
    before: str
    after: str
    caught_by: str | None = None  # "corpus" or "search".
    detail: str = ""
