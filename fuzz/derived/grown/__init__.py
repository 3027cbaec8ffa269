"""Grown calls: a call to an interpreted kernel, with one size far too large to compute.

Only the ends of each grid are run, on memory that is never filled. That takes milliseconds, and
shows an offset that wraps at 32 bits or a grid that is past its limit.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from opwitness.errors import listing
from opwitness.fuzz.derived.grown import settings
from opwitness.fuzz.derived.grown.settings import Grown, settings_of
from opwitness.fuzz.generation.derived import DerivedCall
from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.fitting import draw_args
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import split_payloads
from opwitness.model.case import Case, tensors_in, with_label
from opwitness.model.dtypes import INDEX_DTYPES
from opwitness.model.routes import PRESENT
from opwitness.oracles.numerics.reference_calls import contiguous

_FEATURE = "call.grown"
_SHARE, _SHARE_OF_FOLLOWERS = 0.08, 0.85


class GrownCalls(DerivedCall):
    name = Grown.key
    decode = staticmethod(settings.decode)
    rarity = "only with a very long dimension"

    def draw(self, draw: Draw, op: Op) -> list[Case] | None:
        """Guess which sizes and options follow the one that grows. Eager refuses a wrong guess."""
        is_wanted = draw.space.launches and draw.space.far != "never" and not op.schema.outs
        if not (is_wanted and draw.chance(_SHARE)):
            return None
        draw.n_payloads, draw.emptiness = 1, 0
        args = contiguous(split_payloads(draw_args(draw, op), 1)[0])
        sizes = {(k, dim): n for k, t in tensors_in(args) for dim, n in enumerate(t.shape) if n}
        if not sizes:
            return [Case(op.name, (args,))]
        first = draw.pick([each for each in sizes if not each[1]] * 2 + list(sizes))
        share = _SHARE_OF_FOLLOWERS if draw.chance(0.4) else 1
        equal = [each for each, size in sizes.items() if size == sizes[first]]
        dims = [k for k in equal if k == first or (k[0] != first[0] and draw.chance(share))]
        options = [
            (name, at)
            for name, value in args.items()
            for at, (_, item) in enumerate(with_label(name, value))
            if type(item) is int and item == sizes[first] and draw.chance(0.5)
        ]
        shifted = [
            label
            for label, tensor in tensors_in(args)
            if tensor.dtype in INDEX_DTYPES and label not in dict(dims) and draw.chance(0.7)
        ]
        has_gradients = "gradients" in draw.space.derived or op.spec.derivatives.are_wanted
        grown = Grown(tuple(dims), tuple(options), has_gradients, tuple(shifted))
        return [Case(op.name, (args,)).with_plan(derived=(grown,))]

    def features(self, case: Case) -> dict[str, str]:
        return {_FEATURE: PRESENT} if settings_of(case) else {}

    def phrase(self, feature: str, case: Case) -> str | None:
        if feature != _FEATURE or not (own := settings_of(case)):
            return None
        return "a very long " + listing([f"dimension {dim} of {label}" for label, dim in own.dims])

    def simplify(self, case: Case) -> Iterator[Case]:
        if (own := settings_of(case)) is None:
            return
        simpler = [replace(own, backward=False)] if own.backward else []
        simpler += [replace(own, shifted=())] if own.shifted else []
        simpler += [replace(own, dims=tuple(k for k in own.dims if k != dim)) for dim in own.dims]
        yield from (case.with_plan(derived=(each,)) for each in simpler if each.dims)

    def complexity(self, case: Case) -> int:
        return own.backward + len(own.dims) + len(own.shifted) if (own := settings_of(case)) else 0

    def allows(self, case: Case) -> bool:
        return not ((own := settings_of(case)) and own.unfit(case))


DERIVED_CALL = GrownCalls()
