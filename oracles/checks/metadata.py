"""Compares what outputs are, apart from their values."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from opwitness.model.outcome import Outcome
from opwitness.model.problem import Assertion
from opwitness.model.tensor import Spec


def differences(spec: Spec, allowed: Sequence[Spec]) -> Iterator[Assertion]:
    if all(spec.dtype != other.dtype for other in allowed):
        yield Assertion("dtype", spec.dtype, [other.dtype for other in allowed])
    alike = [other for other in allowed if other.shape == spec.shape]
    if not alike:
        yield Assertion("shape", list(spec.shape), [list(other.shape) for other in allowed])
    elif not any(spec.same_strides(other) for other in alike):
        yield Assertion("stride", list(spec.strides), [list(other.strides) for other in alike])


def within_bounds(fake: Outcome, eager: Outcome) -> Outcome:
    """Fake's outputs with eager's sizes, where fake gave a range for them that holds eager's."""
    if not fake.least or len(fake.outputs) != len(eager.outputs):
        return fake
    outputs = []
    for least, most, real in zip(fake.least, fake.outputs, eager.outputs, strict=True):
        sizes = zip(least, real.shape, most.shape, strict=False)
        fits = most.ndim == real.ndim and all(low <= size <= high for low, size, high in sizes)
        # The strides are those at the upper bound, and can be compared only there.
        is_below = fits and most.shape != real.shape
        outputs.append(
            replace(most, spec=replace(real.spec, dtype=most.dtype)) if is_below else most
        )
    return replace(fake, outputs=tuple(outputs))


def other_view(fake: Outcome, eager: Outcome) -> tuple[Assertion, str] | None:
    """The first output that fake takes for a view of other memory than eager's, and in words."""
    for output, (mine, real) in enumerate(zip(fake.views, eager.views, strict=False)):
        if mine != real and output < len(eager.outputs) and eager.outputs[output].data:
            detail = f"output {output} is {_describe(mine)}; eager's is {_describe(real)}"
            return Assertion("alias", mine, real, output=output), detail
    return None


def _describe(view: tuple[str, int] | None) -> str:
    return f"a view of {view[0]} at offset {view[1]}" if view else "a new tensor"
