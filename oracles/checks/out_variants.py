"""What is legal for an `out=` or in-place op, and what it inherits from its functional form."""

from collections.abc import Callable, Iterable

from msgspec.structs import replace

from opwitness.model.case import Alias, Args, Case, name_in
from opwitness.model.dtypes import DTYPES, is_float
from opwitness.model.outcome import Outcome
from opwitness.model.problem import Problem, Verdict
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.observation import Call
from opwitness.oracles.op_spec import OpSpec, Rule, Variant

# Runs every call of a round on eager, given the op and a change to each call's arguments.
RunCalls = Callable[[OpSpec, Callable[[Args], Args]], Iterable[Outcome]]


def _rule(name: str, *, enforced: bool) -> Rule:
    """A rule with no test of its own, since the arguments alone do not show whether it holds."""
    return Rule(name, lambda _: True, enforced)


_HAS_RESULTS = _rule("functional-form-answers", enforced=False)
_FITS_SELF = _rule("result-has-shape-of-self", enforced=True)
_CASTS_TO_SELF = _rule("no-float-result-in-integer-self", enforced=True)
_ONE_FOR_EACH = _rule("one-destination-for-each-result", enforced=False)
# Ops variously refuse another dtype, cast to it, or compute in it.
_SAME_DTYPE = _rule("destination-has-result-dtype", enforced=False)
# Torch still resizes an `out` that has elements, but warns that it will stop.
_SAME_SHAPE = _rule("out-is-empty-or-has-result-shape", enforced=False)


def prepare(op: OpSpec, calls: Iterable[Call], run: RunCalls) -> None:
    """Run the functional form, since its results decide whether the destinations are legal."""
    if variant := op.variant:
        results = run(variant.functional, variant.call)
        for call, functional in zip(calls, results, strict=True):
            call.delivered = _delivered(variant, call.args, functional)
            call.rule = call.rule or _broken_rule(variant, call.args, functional)


def drop_inherited(
    op: OpSpec, case: Case, problems: list[Problem], run: Callable[..., list[Verdict]]
) -> None:
    """Remove the problems on PyTorch's paths that the functional form has too."""
    paths = {each.symptom.path for each in problems if not each.symptom.is_in_kernel}
    if paths and (variant := op.variant):
        plain = Case(variant.functional.schema.op, tuple(map(variant.call, case.calls)), case.plan)
        verdicts = [run(variant.functional, [plain], only=path)[0] for path in paths]
        shown = {problem.symptom.key[1:] for each in verdicts for problem in each.problems}
        problems[:] = [each for each in problems if each.symptom.key[1:] not in shown]


def _broken_rule(variant: Variant, args: Args, functional: Outcome) -> Rule | None:
    if not functional.ok:
        return _HAS_RESULTS
    receivers = variant.receivers(args)
    if variant.functional.schema.returned == "list" and len(receivers) != len(functional.outputs):
        return _ONE_FOR_EACH
    for (label, given), result in zip(receivers, functional.outputs, strict=False):
        name = name_in(label)
        is_in_place = name in variant.functional.schema.names
        if given.shape != result.shape:
            if is_in_place:
                return _FITS_SELF
            if given.data or isinstance(args[name], Alias):
                return _SAME_SHAPE
        # A comparison in place leaves 0 and 1 in whichever dtype `self` has.
        if given.dtype != result.dtype and not (is_in_place and result.dtype == "bool"):
            narrows = is_float(result.dtype) and DTYPES[given.dtype].kind in ("int", "bool")
            return _CASTS_TO_SELF if is_in_place and narrows else _SAME_DTYPE
    return None


def _delivered(variant: Variant, args: Args, functional: Outcome) -> Outcome:
    """The results with the dtypes and strides of their destinations, which an op must keep."""
    outputs = list(functional.outputs)
    for at, ((_, given), result) in enumerate(zip(variant.receivers(args), outputs, strict=False)):
        strides = given.spec.strides if given.shape == result.shape else result.spec.strides
        outputs[at] = Tensor(Spec(given.dtype, result.shape, strides), b"")
    return replace(functional, outputs=tuple(outputs))
