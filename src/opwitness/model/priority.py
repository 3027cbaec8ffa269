"""How much a defect matters, and why."""

from typing import Literal, get_args

import msgspec

Level = Literal["high", "normal", "low"]
LEVELS: tuple[Level, ...] = get_args(Level)


class Priority(msgspec.Struct, frozen=True):
    level: Level
    reason: str


UNRATED = Priority("normal", "its run recorded no priority")


def is_at_least(level: Level, least: Level) -> bool:
    return LEVELS.index(level) <= LEVELS.index(least)
