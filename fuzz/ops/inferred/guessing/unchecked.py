"""Finds the tensors that an op reads without checking them, and makes them safe to read.

Such an op accepts a table that is too short, or of the wrong dtype, and answers with whatever lies
in memory. No caller means that.
"""

from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.ops.inferred.guessing import names
from opwitness.fuzz.ops.inferred.guessing.choices import (
    DTYPE,
    SHARED,
    WHOLE,
    Dims,
    Sketch,
    block_option,
    leading_tensor,
)
from opwitness.fuzz.ops.inferred.guessing.probes import Prober
from opwitness.fuzz.ops.inferred.roles import kind_by_name
from opwitness.model.dtypes import cast, is_float
from opwitness.model.tensor import Tensor


def made_safe(prober: Prober, sketch: Sketch) -> tuple[Sketch, list[str]]:
    """The sketch with enough in each unchecked tensor, and the names of those."""
    schema = prober.schema
    tensors = (p.name for p in schema.parameters if p.type == "Tensor" and not p.is_list)
    plain = (name for name in tensors if not kind_by_name(name))
    leading = leading_tensor(schema)
    others = [name for name in plain if name != leading and names.content_of(name) != "regions"]
    # While one is tested, an overrun of another would make the results differ.
    roomy = dict(sketch)
    for name in others:
        roomy |= _made_ample(prober, roomy, name)
    unchecked = [name for name in others if _ignores_the_rest(prober, roomy, name)]
    safe = {**sketch, **{key: roomy[key] for key in roomy if key.partition(".")[0] in unchecked}}
    if not prober.ask(safe).is_accepted:
        return sketch, []
    for name in unchecked:
        safe[f"{name}{DTYPE}"] = _dtype_as_read(prober, safe, name)
        # A call's own size is no guide to how many blocks it has at another size.
        enough = None if block_option(schema) else WHOLE
        enough = (256,) if names.content_of(name) == "levels" else enough
        if enough and _gives_the_same(prober, safe, name, enough):
            safe[name] = enough
    return safe, unchecked


def _made_ample(prober: Prober, sketch: Sketch, name: str) -> Sketch:
    """The changes that give a tensor ample bytes, if the op accepts any."""
    if (dims := sketch[name]) is None:
        return {}
    key = f"{name}{DTYPE}"
    # Beside integers, a tensor whose dtype is not checked is most likely read as float32.
    is_open = sketch[key] == SHARED and not is_float(sketch[DTYPE])
    changes = (
        {name: shape, key: dtype}
        for dtype in (*("float32",) * is_open, sketch[key])
        for shape in (("ample",), ("ample", *dims[1:]))
    )
    return next((each for each in changes if prober.ask({**sketch, **each}).is_accepted), {})


def _ignores_the_rest(prober: Prober, sketch: Sketch, name: str) -> bool:
    dims = sketch[name] or ()
    return "ample" in dims and _gives_the_same(prober, sketch, name, ("ampler", *dims[1:]))


def _gives_the_same(prober: Prober, sketch: Sketch, name: str, dims: Dims) -> bool:
    results = _results(prober, sketch, name)
    return results is not None and results == _results(prober, {**sketch, name: dims}, name)


def _results(prober: Prober, sketch: Sketch, but: str) -> list[Tensor] | None:
    if not ((answer := prober.ask(sketch)).is_accepted and answer.eager.ok):
        return None
    outputs, written = answer.eager.outputs, prober.schema.written
    own = len(outputs) - len(written) + written.index(but) if but in written else None
    return [output for at, output in enumerate(outputs) if at != own]


def _dtype_as_read(prober: Prober, sketch: Sketch, name: str) -> str:
    """Float32, unless the op refuses that, or the tensor follows the leading one into half."""
    key = f"{name}{DTYPE}"
    dtype: str = sketch[key]
    single = _results(prober, {**sketch, key: "float32"}, name)
    if single is None or dtype != SHARED:
        return dtype
    follows, stays = (
        _distance(single, _results(prober, {**sketch, DTYPE: "float16", key: each}, name))
        for each in (SHARED, "float32")
    )
    return "float32" if 2 * stays < follows else SHARED


def _distance(wanted: Sequence[Tensor], results: Sequence[Tensor] | None) -> float:
    if results is None or [each.shape for each in wanted] != [each.shape for each in results]:
        return np.inf
    with np.errstate(all="ignore"):
        pairs = zip(wanted, results, strict=True)
        gaps = (np.abs(cast(a.flat, "float64") - cast(b.flat, "float64")) for a, b in pairs)
        return float(sum(np.fmin(gap, 1).sum() for gap in gaps))
