"""Other values for the arguments of a seed call that are not tensors."""

import math
import re
from collections.abc import Sequence

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.ops.inferred.sizes import names_a_code, names_dims
from opwitness.model.case import Args
from opwitness.model.dtypes import COMPLEX_PARTS, is_float
from opwitness.model.schema import Parameter, Schema

# Each switches a check off, makes a promise about the values, or must agree with the sizes.
_HELD = re.compile(
    r"unsafe|assume_unique|check_errors|^scales?_?[dhw]?$|^scale_factors|pin_memory|hermitian"
    r"|^(train|training|has_biases|bidirectional|batch_first|include_last_offset|half_to_float)$"
    r"|^(sparse|sparse_grad|self_is_result|non_blocking|implicit|copy)$"
)
_SCALES = re.compile(r"^scales_?[dhw]?$")
# Every float dtype holds these exactly, so no path can differ by how it rounds them.
_FRACTIONS = (0.0, 1.0, 0.5, 2.0, 0.75, 3.0, 0.25, 1.5, -1.0, -0.5)
_ORDERS = (0.0, 1.0, 2.0, 3.0, 0.5, math.inf, -math.inf, -1.0)
_WHOLE = (0, 1, 2, 3, -1)
_COMPLEX = (1j, 0.5 - 2j)


class Options:
    def __init__(self, schema: Schema, calls: Sequence[Args], *, trusts: bool) -> None:
        """An op that `trusts` its arguments may not check its integers and flags against sizes."""
        self._trusts = trusts
        self._seen = {
            p.name: list({repr(a[p.name]): a[p.name] for a in calls}.values())
            for p in schema.parameters
            if p.type != "Tensor"
        }
        self._varied = [p for p in schema.parameters if self._may_vary(p)]
        self._scales = [name for name in schema.names if _SCALES.match(name) and name in self._seen]

    def _may_vary(self, parameter: Parameter) -> bool:
        if _HELD.search(parameter.name) and parameter.name != "scale":
            return False
        if parameter.type == "Tensor":
            return parameter.optional and not self._trusts
        if self._trusts and parameter.type in ("int", "SymInt"):
            return False
        return parameter.type in ("bool", "int", "SymInt", "float", "Scalar", "str", "MemoryFormat")

    def varied(self, draw: Draw, args: Args, dtype: str, rank: int) -> Args:
        """The call with a few options changed. `dtype` and `rank` are its first tensor's."""
        share = 0.45 / math.sqrt(max(len(self._varied), 1))
        changes = {
            p.name: self._other(draw, p, args[p.name], dtype, rank)
            for p in self._varied
            if draw.chance(share)
        }
        # The scales of a resampling would contradict an output size that has changed.
        changes |= dict.fromkeys(self._scales)
        if factors := args.get("scale_factors"):  # Rounding another one would move an index.
            changes["scale_factors"] = tuple(math.ceil(4 * each) / 4 for each in factors)
        return args | changes

    def _floats_for(self, name: str) -> Sequence[float]:
        """Those within the seeds' signs. A kernel that checks nothing gets only their like."""
        seen = [each for each in self._seen[name] if isinstance(each, float)]
        options = _ORDERS if _names_an_order(name) else _FRACTIONS
        if self._trusts and all(0 <= each < 1 for each in seen):
            return [each for each in options if 0 < each < 1]
        return [each for each in options if each >= 0 or any(other < 0 for other in seen)]

    def _other(
        self, draw: Draw, parameter: Parameter, own: object, dtype: str, rank: int
    ) -> object:
        kind, name = parameter.type, parameter.name
        if kind == "Tensor" or (parameter.optional and own is not None and draw.chance(0.15)):
            return own if self._trusts else None
        if kind == "bool" and not parameter.is_list:
            return not own
        if isinstance(own, tuple) and kind == "Scalar":
            return tuple(_number(draw, name, each, dtype) for each in own)
        if parameter.is_list or kind in ("str", "MemoryFormat") or draw.chance(0.3):
            seen = [each for each in self._seen[name] if _fits(each, dtype)]
            return draw.pick(seen) if seen else own
        if kind == "float":
            return draw.pick(self._floats_for(name))
        if kind == "Scalar":
            return _number(draw, name, own, dtype)
        if names_dims(name):
            return draw.integer(-max(rank, 1), max(rank, 1) - 1)
        if names_a_code(name) or not isinstance(own, int):
            return draw.pick(self._seen[name])
        return draw.pick((own + 1, own - 1, 0, 1, 2))


def _names_an_order(name: str) -> bool:
    return name in ("p", "ord", "norm_type")


def _fits(value: object, dtype: str) -> bool:
    if isinstance(value, complex):
        return dtype in COMPLEX_PARTS
    return dtype != "uint8" or not (isinstance(value, int | float) and value < 0)


def _number(draw: Draw, name: str, own: object, dtype: str) -> object:
    if _names_an_order(name):
        return draw.pick(_ORDERS)
    if dtype in COMPLEX_PARTS and draw.chance(0.4):
        return draw.pick(_COMPLEX)
    if draw.chance(0.7 if is_float(dtype) or dtype in COMPLEX_PARTS else 0.15):
        return draw.pick([each for each in _FRACTIONS if _fits(each, dtype)])
    if dtype == "bool" and draw.chance(0.5):
        return draw.chance(0.5)
    return draw.pick([each for each in _WHOLE if _fits(each, dtype)])
