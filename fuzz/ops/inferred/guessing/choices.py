"""The choices that make up a guess at an op's call, with the likeliest values first.

A *sketch* gives each choice a value. It is a call but for its sizes, layouts and tensors' values.
Its shapes are written in words, which refer to the *leading* tensor: the first that is no index.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from opwitness.fuzz.generation.strategies.operands import FLOATING
from opwitness.fuzz.ops.inferred.guessing import names
from opwitness.fuzz.ops.inferred.roles import kind_by_name
from opwitness.model.dtypes import FLOATS, INDEX_DTYPES
from opwitness.model.schema import NAMED_VALUES, Parameter, Schema

Sketch = Mapping[str, Any]
Dims = tuple[int | str, ...]

# The keys of the choices for the leading tensor. Any other starts with its parameter's name.
RANK, DTYPE, TIE = ".rank", ".dtype", ".tie"
SHARED = "shared"  # The leading tensor's dtype.
WHOLE: Dims = ("shape",)


class Tie(NamedTuple):
    """What one of the leading tensor's sizes must be."""

    dim: int
    size: int | str  # Or "block", the value of that option, or "square", the size before it.
    is_multiple: bool = False


@dataclass(frozen=True)
class Choice:
    """The values to try, by how much the op must show before one is taken as meant."""

    key: str
    usual: tuple[Any, ...] = ()  # Meant unless it is refused, so that a crash is a defect.
    possible: tuple[Any, ...] = ()  # Meant if the op answers.
    doubtful: tuple[Any, ...] = ()  # Meant if the op answers, and its fake agrees.
    special: tuple[Any, ...] = ()  # Meant if the op takes nothing else.

    @property
    def values(self) -> tuple[Any, ...]:
        """Repeats make a value likelier."""
        return (*self.usual, *self.possible, *self.doubtful, *self.special)

    @property
    def parameter(self) -> str:
        return self.key.partition(".")[0]


# No width is 1, since nearly any two tensors would then fit each other.
_WIDTHS = (2, 3, 4, 5, 6, 7, 8)
_MULTIPLES = (2, 4, 8, 16, 32, 64, 128)
_TIES = (
    *(Tie(-1, size, is_multiple=True) for size in (*_MULTIPLES, "block")),
    *(Tie(-1, size) for size in (*_WIDTHS, "square")),
    Tie(1, 3),
    Tie(1, 4, is_multiple=True),
    Tie(0, 2),
)
MATRICES: tuple[Dims, ...] = (("other", "last"), ("last", "other"))
_INTEGER_DTYPES = ("int64", "int32", "uint8", "int8", "bool", "int16")
# As a second operand, a bias, a weight or a scale would have.
_SHAPES: tuple[Dims, ...] = (
    WHOLE,
    ("last",),
    *MATRICES,
    ("first",),
    ("second",),
    ("other",),
    ("leading",),
    ("leading", "other"),
    ("first", "other"),
    ("last", "last"),
    (),
)
_PACKED_SHAPES: tuple[Dims, ...] = (("leading", "twice"), ("other", "half"), ("leading", "half"))
# For an op that works on rows or in blocks, or that packs two codes into a byte.
_DERIVED_SHAPES: tuple[Dims, ...] = (
    ("rows",),
    ("leading", 1),
    (1,),
    *_PACKED_SHAPES,
    ("blocks",),
    ("all",),
)
_FIXED_SHAPES: tuple[Dims, ...] = (
    *(("other", width) for width in _WIDTHS),
    *(("first", width) for width in _WIDTHS[:3]),
    *((width,) for width in (*_WIDTHS[:3], 16, 256)),
    *(("other", "second", width, width) for width in (1, 3)),
)
_SHAPES_BY_ROLE: dict[str, tuple[Dims, ...]] = {
    "offsets": (("ends",),),
    "lengths": (("other",),),
    "permutation": (("first",),),
    "indices": (("other",), ("first",), WHOLE, ("leading",), ("other", "last")),
    "levels": ((256,), (16,)),
    "regions": (("other", 4), ("other", 5)),
}
_PLAIN_INTEGERS = (1, 2, 3, 4, 8)
_INTEGERS: dict[names.Purpose | None, tuple[int, ...]] = {
    "axis": (-1, 0, 1, 2),
    "block": (32, 64, 16, 8, 4, 128, 256),
    "distance": (0, 1, 2),
    "shift": (0, 1, 2, -1),
    "count": _PLAIN_INTEGERS,
    None: _PLAIN_INTEGERS,
}
_REALS = (1.0, 2.0, 0.5, 0.1, 1e-5)


def leading_tensor(schema: Schema) -> str | None:
    tensors = (p.name for p in schema.parameters if p.type == "Tensor")
    return next((name for name in tensors if not kind_by_name(name)), None)


def block_option(schema: Schema) -> str | None:
    integers = (p for p in schema.parameters if p.type in ("int", "SymInt") and not p.is_list)
    return next((p.name for p in integers if names.purpose_of(p.name) == "block"), None)


def word_options(schema: Schema) -> list[str]:
    return [p.name for p in schema.parameters if p.type == "str" and not p.is_list]


def choices_of(schema: Schema, words: Mapping[str, list[str]]) -> dict[str, Choice]:
    """`words` are those that the op's source has for each string parameter."""
    choices = [
        Choice(RANK, possible=(2, 2, 1, 1, 3, 2, 4), doubtful=(0,), special=(5,)),
        Choice(DTYPE, usual=(*FLOATING, *FLOATING), doubtful=_INTEGER_DTYPES),
        Choice(TIE, possible=(None,), special=_TIES),
    ]
    for parameter in schema.parameters:
        if parameter.type == "Tensor":
            choices += _for_tensor(parameter, is_leading=parameter.name == leading_tensor(schema))
        else:
            choices.append(_for_option(parameter, words.get(parameter.name, [])))
    return {choice.key: choice for choice in choices}


def _for_tensor(parameter: Parameter, *, is_leading: bool) -> Iterator[Choice]:
    name, absent = parameter.name, (None,) * 3 * parameter.optional
    kind, content = kind_by_name(name), names.content_of(name)
    if parameter.is_list:
        yield Choice(f"{name}.count", possible=(2, 1, 3))
    if is_leading:
        yield Choice(name, possible=(WHOLE, *absent[:1]))
    elif kind:
        likely = _SHAPES_BY_ROLE[kind]
        yield Choice(name, possible=(*likely, *absent), special=(*_SHAPES, *_DERIVED_SHAPES))
        yield Choice(f"{name}{DTYPE}", usual=INDEX_DTYPES, special=(SHARED, "float32"))
    else:
        likely = _SHAPES_BY_ROLE.get(content or "", _SHAPES)
        others = (
            each for each in (*_SHAPES, *_DERIVED_SHAPES, *_FIXED_SHAPES) if each not in likely
        )
        yield Choice(name, possible=(*likely, *absent), special=tuple(others))
        dtypes = {"levels": ("float32",), "scales": ("float32", SHARED), "mask": ("bool", SHARED)}
        usual = dtypes.get(content or "", (SHARED, "float32"))
        rest = (each for each in (SHARED, *FLOATS, *_INTEGER_DTYPES) if each not in usual)
        yield Choice(f"{name}{DTYPE}", possible=usual, special=tuple(rest))


def _for_option(parameter: Parameter, words: list[str]) -> Choice:
    name, kind = parameter.name, parameter.type
    if kind in ("int", "SymInt"):
        choice = _for_integers(name) if parameter.is_list else _for_integer(name)
    else:
        choice = _for_item(parameter, words)
        if parameter.is_list:
            lists = tuple((item,) * count for count in (2, 1, 3) for item in choice.usual)
            choice = Choice(name, possible=lists)
    given = () if parameter.required else (parameter.default,) * 2
    absent = (None,) if parameter.optional else ()
    usual = (*given, *choice.usual, *absent)
    return Choice(name, usual, choice.possible, choice.doubtful, choice.special)


def _for_integer(name: str) -> Choice:
    purpose = names.purpose_of(name)
    if purpose not in ("count", None):
        return Choice(name, _INTEGERS[purpose], special=(2, 1) if purpose == "block" else ())
    sizes = ("last", "first", "other", "second", "rows", "all")
    if purpose:
        return Choice(name, _INTEGERS[purpose], special=(*sizes, 16, 32))
    # It may as well be an enumerator, or have a value that stands for "any".
    return Choice(name, possible=_INTEGERS[None], doubtful=(0, -1), special=sizes)


def _for_integers(name: str) -> Choice:
    purpose = names.purpose_of(name)
    if purpose == "axis":
        return Choice(name, possible=((-1,), (0,), (1,), (0, 1), (1, 0), (2, 0, 1)))
    repeated = tuple((item,) * count for item in _INTEGERS[purpose][:2] for count in (2, 1, 3, 4))
    mixed = () if purpose == "block" else ((2, 3), (3, 1, 2))
    sizes = _SHAPES[:4]
    if "shape" in name.lower():
        return Choice(name, possible=(*sizes, ("all",)), special=_PACKED_SHAPES)
    return Choice(name, possible=(*repeated, *mixed, *sizes), special=_DERIVED_SHAPES)


def _for_item(parameter: Parameter, words: list[str]) -> Choice:
    name, kind = parameter.name, parameter.type
    if kind == "bool":
        return Choice(name, (False, True))
    if kind == "ScalarType":
        return Choice(name, FLOATS, doubtful=("uint8", "int8", "int32", "int64"))
    if kind == "str":
        # With no word to go by, the argument is taken for a label.
        suitable = names.words_for(name)
        usual = tuple(words) or (() if parameter.default is not None else suitable or (name,))
        return Choice(name, usual, special=suitable)
    if kind in ("float", "Scalar"):
        if reals := names.reals_for(name):
            return Choice(name, reals)
        whole = (1, 2, 3) if kind == "Scalar" else ()
        return Choice(name, (*_REALS, *whole), possible=(0.0, -1.5))
    return Choice(name, NAMED_VALUES[kind][:2] if kind in NAMED_VALUES else (None,))
