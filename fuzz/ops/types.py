"""The types that records are written in, gathered so that a record imports them in one line."""

from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.op import Op, Trait
from opwitness.model.case import Args
from opwitness.model.dtypes import Array
from opwitness.model.tensor import Shape, Spec, Tensor
from opwitness.oracles.op_spec import Rule

__all__ = ["Args", "Array", "Draw", "Op", "Rule", "Shape", "Spec", "Tensor", "Trait"]
