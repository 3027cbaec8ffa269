"""Tells which edits of a failing case are still calls that its op could be given."""

from opwitness.fuzz.generation.derived import derived_calls
from opwitness.fuzz.generation.op import Op
from opwitness.model.case import Case, first_difference


class EditFilter:
    def __init__(self, op: Op, original: Case) -> None:
        self.op = op
        self._broken = op.spec.all_broken(original)
        own = None if original.plan.malformed else op.edit_filter
        self._own = [own(args) for args in original.calls] if own else []

    def allows(self, case: Case) -> bool:
        """Whether the case is well formed, and breaks no rule that the original keeps."""
        later = () if case.plan.separate else case.calls[1:]
        if any(first_difference(self.op.schema, case.first_call, args) for args in later):
            return False
        ranks = {label: tensor.ndim for label, tensor in case.tensors.items()}
        if any(ranks.get(label) != len(shape) for label, shape in case.plan.bounds):
            return False
        if not all(each.allows(case) for each in derived_calls()):
            return False
        if self._own and not all(any(test(args) for test in self._own) for args in case.calls):
            return False
        return self.op.spec.all_broken(case) <= self._broken

    def repaired(self, case: Case) -> Case:
        """The case, with the arguments that depend on the edited one changed to match it."""
        if len(case.calls) > 1:
            return case
        return case.with_calls(self.op.repaired(case.first_call, self._broken))
