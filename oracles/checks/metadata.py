"""Checks on the number, dtypes, shapes, strides and aliasing of outputs."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from opwitness.model import argument_roles, kinds
from opwitness.model.case import name_in, output_name, tensors_in, without_aliases
from opwitness.model.kinds.base import Kind
from opwitness.model.outcome import Outcome
from opwitness.model.problem import Assertion, Problem
from opwitness.model.tensor import Spec, dense_strides
from opwitness.oracles.numerics.tolerances import SCRATCH
from opwitness.oracles.observation import Call, Observation, breaking


def documented_shape(seen: Observation) -> Iterator[Problem]:
    call = seen.call
    if call.misshapen is not None and call.op.shape:
        yield stated(seen, kinds.SHAPE, 0, list(call.misshapen), list(call.op.shape(call.args)))


def keeps_destinations(seen: Observation) -> Iterator[Problem]:
    """An `out=` or in-place op must keep the dtype and the strides of what it writes."""
    if seen.is_answer and seen.call.delivered.ok:
        yield from _compare(seen, seen.outcome, [seen.call.delivered])


def real_metadata(seen: Observation) -> Iterator[Problem]:
    call = seen.call
    if seen.is_answer and call.eager.ok:
        allowed = _eagers(call)
        # A kernel may follow fake, which its caller plans with. For a decomposition, fake is no
        # second opinion, since it is often the same code.
        if call.fake.ok and not seen.path.is_composite:
            allowed.append(within_bounds(call.fake, call.eager))
        yield from _compare(seen, seen.outcome, allowed)


def fake_metadata(seen: Observation) -> Iterator[Problem]:
    call = seen.call
    if not (seen.outcome.ok and call.eager.ok) or (call.rule and call.rule.is_declared):
        return
    fake = within_bounds(seen.outcome, call.eager)
    if call.rule:
        for problem in _compare(seen, fake, [call.eager]):
            if kinds.kind_of(problem.symptom) is kinds.SHAPE:
                yield breaking(call.rule, problem)
            elif kinds.kind_of(problem.symptom) is kinds.DTYPE:
                yield problem  # It is most often the same defect as on legal calls.
    elif not (problems := list(_compare(seen, fake, _eagers(call)))):
        yield from _other_view(seen, fake)
    elif not against_reference(call.on_eager()):  # Otherwise it is eager that is wrong.
        yield from problems


def against_reference(seen: Observation) -> Problem | None:
    """A wrong shape or dtype of eager's, outside ATen. The reference may use float64."""
    reference = seen.call.reference
    if not (reference.rules.judges_metadata and reference.wide.ok):
        return None
    pairs = zip(seen.outcome.outputs, reference.with_own_casts.outputs, strict=False)
    for output, (got, right) in enumerate(pairs):
        if got.shape != right.shape and not _is_scratch(seen.call, output):
            return stated(seen, kinds.SHAPE, output, list(got.shape), list(right.shape))
        if right.dtype not in (got.dtype, "float64", "complex128"):
            return stated(seen, kinds.DTYPE, output, got.dtype, right.dtype)
    return None


def _is_scratch(call: Call, output: int) -> bool:
    """Whether a seeded op's output is a workspace, whose size each path may choose."""
    return call.op.is_seeded and call.reference.tolerance(output) is SCRATCH


def stated(seen: Observation, kind: Kind, output: int, got: object, right: object) -> Problem:
    """A problem whose right answer a repro must state, since eager does not give it."""
    detail = f"{seen.name_element(output, ())} has {kind.name} {got}; expected {right}"
    assertion = Assertion(kind.name, got, [right], output=output, is_stated=True)
    return seen.problem(kind, detail, assertion)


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


def _eagers(call: Call) -> list[Outcome]:
    return [call.eager, call.delivered] if call.delivered.ok else [call.eager]


def _compare(seen: Observation, got: Outcome, allowed: Sequence[Outcome]) -> Iterator[Problem]:
    """Compare metadata, with at most one problem of each kind. Any allowed outcome will do."""
    count = len(allowed[0].outputs)
    if len(got.outputs) != count:
        detail = f"returned {len(got.outputs)} tensors; eager returns {count}"
        yield seen.problem(
            kinds.SHAPE, detail, Assertion(kinds.SHAPE.name, len(got.outputs), count)
        )
        return
    source, found = "expected" if seen.path.is_baseline else "eager gives", set()
    for output, tensor in enumerate(got.outputs):
        specs = [each.outputs[output].spec for each in allowed if len(each.outputs) == count]
        for kind, mine, theirs in _differences(seen, output, tensor.spec, specs):
            if kind not in found:
                found.add(kind)
                noun = "strides" if kind is kinds.STRIDE else kind.name
                said = _in_words(got, output, kind) or mine
                detail = f"{seen.name_element(output, ())} has {noun} {said}; {source} {theirs[0]}"
                yield seen.problem(kind, detail, Assertion(kind.name, mine, theirs, output=output))


def _in_words(got: Outcome, output: int, kind: Kind) -> str | None:
    """A traced shape or strides, if a size in them depends on the data."""
    sizes, strides = got.layout_in_words(output)
    if kind is kinds.DTYPE or all(isinstance(size, int) for size in sizes):
        return None
    shown = sizes if kind is kinds.SHAPE else strides
    return f"[{', '.join(map(str, shown))}], where a size depends on the data"


def _differences(
    seen: Observation, output: int, spec: Spec, allowed: Sequence[Spec]
) -> Iterator[tuple[Kind, object, Sequence[object]]]:
    if spec in allowed:
        return
    if all(spec.dtype != other.dtype for other in allowed):
        yield kinds.DTYPE, spec.dtype, [other.dtype for other in allowed]
    if not (alike := [other for other in allowed if other.shape == spec.shape]):
        # An output that was planned for other sizes may be kept where eager leaves it empty.
        is_omitted = seen.resized and any(other.shape == (0,) for other in allowed)
        is_omitted = is_omitted and seen.call.reference.tolerance(output).omissible
        if not (is_omitted or _is_scratch(seen.call, output)):
            yield kinds.SHAPE, list(spec.shape), [list(other.shape) for other in allowed]
    elif not (any(map(spec.same_strides, alike)) or _may_choose_strides(seen, output, spec)):
        yield kinds.STRIDE, list(spec.strides), [list(other.strides) for other in alike]


def _may_choose_strides(seen: Observation, output: int, spec: Spec) -> bool:
    call, schema = seen.call, seen.call.op.schema
    shape = call.eager.outputs[output].shape
    if call.op.leaves_strides_open:
        return True
    label = output_name(schema, call.args, output)
    given = dict(tensors_in(without_aliases(call.args)))
    if name_in(label) in schema.outs and label in given and given[label].shape != shape:
        return True  # Nothing says which strides an `out` gets when it is resized.
    is_asked_for = argument_roles.memory_format(call.args) not in (None, "preserve_format")
    if not seen.path.has_values or call.delivered.ok or (is_asked_for and not seen.resized):
        return False
    # Compilers trust fake's strides. Others need not pass an input's layout on as eager does.
    inherits = any(not tensor.spec.is_plain for _, tensor in tensors_in(call.args))
    is_contiguous = spec.strides == dense_strides(shape)
    return seen.path.is_composite or seen.resized or is_contiguous or inherits


def _other_view(seen: Observation, fake: Outcome) -> Iterator[Problem]:
    """The first output that fake takes for a view of other memory than eager's."""
    eager = seen.call.eager
    for output, (mine, real) in enumerate(zip(fake.views, eager.views, strict=False)):
        if mine != real and output < len(eager.outputs) and eager.outputs[output].data:
            detail = f"output {output} is {_describe(mine)}; eager's is {_describe(real)}"
            assertion = Assertion("alias", mine, real, output=output)
            yield seen.problem(kinds.STRIDE, detail, assertion, site="aliasing")
            return


def _describe(view: tuple[str, int] | None) -> str:
    return f"a view of {view[0]} at offset {view[1]}" if view else "a new tensor"
