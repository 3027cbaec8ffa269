"""What an argument's name says about the values that a caller would give it."""

import re
from collections.abc import Mapping
from typing import Literal, TypeVar

T = TypeVar("T")

Content = Literal["levels", "regions", "scales", "mask"]
Purpose = Literal["axis", "block", "count", "distance", "shift"]

_CONTENTS: dict[str, Content] = {
    r"(^|_)(code|codebook|lut|qmap|levels)\d*$": "levels",  # What each quantized code stands for.
    r"(^|_)(rois?|b?box(es)?|dets|proposals|anchors)\d*$": "regions",
    r"scales?\d*$|absmax\d*$|amax$|stats$": "scales",
    r"mask": "mask",
}
_PURPOSES: dict[str, Purpose] = {
    r"^(dims?|axis|axes)\d*$|^(start|end|seq|batch|concat|reduce)_(dim|axis)$": "axis",
    r"block|tile|chunk|page_?size|group_?size|align": "block",
    r"(?<!left_)(?<!right_)shifts?$|^diagonal$": "shift",  # A distance in either direction.
    r"pad|offset|^start|^begin|shift|margin|zero_point": "distance",
    r"size|shape|^(num|n|max)_|^(top_?)?[kmn]$|count|len|height|width|depth|rows|cols|_dim$|stride"
    r"|dilation|groups|heads|channels|features|bins|bits|step|repeat|times|factor": "count",
}
_REALS = {
    r"^eps|_eps": (1e-5, 1e-6, 1e-3),
    r"^p$|prob|dropout|beta\d|momentum|decay|ratio|iou|^lr$|rate$": (0.5, 0.9, 0.1),
    r"scale|temperature|threshold|norm|sigma|radius|cap$|theta|^base$": (1.0, 0.5, 2.0, 0.1),
}
_WORDS = {
    r"reduc|aggr|pool|^mode$": ("sum", "mean", "max", "min", "none"),
    r"(^|_)act": ("relu", "gelu", "silu", "none"),
    r"approx": ("none", "tanh"),
    r"interp|resampl|^mode$": ("nearest", "bilinear"),
    r"pad": ("zeros", "constant", "reflect", "same", "valid"),
    r"round": ("floor", "trunc"),
    r"side": ("left", "right"),
}


def _matches(table: Mapping[str, T], name: str) -> list[T]:
    return [value for words, value in table.items() if re.search(words, name.lower())]


def content_of(name: str) -> Content | None:
    """What a tensor of this name holds."""
    return next(iter(_matches(_CONTENTS, name)), None)


def purpose_of(name: str) -> Purpose | None:
    """What an integer of this name is for."""
    return next(iter(_matches(_PURPOSES, name)), None)


def reals_for(name: str) -> tuple[float, ...]:
    return next(iter(_matches(_REALS, name)), ())


def words_for(name: str) -> tuple[str, ...]:
    return tuple(word for words in _matches(_WORDS, name) for word in words)
