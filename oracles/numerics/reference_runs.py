"""The runs of a reference that judging one call has needed."""

from collections.abc import Callable, Sequence

from opwitness.model.case import Args, tensors_in
from opwitness.model.outcome import Outcome
from opwitness.model.tensor import Tensor

# Reruns on larger inputs are not kept, since a bound takes dozens of them.
_LARGEST_KEPT = 1 << 16


def output_of(outcome: Outcome, output: int) -> Tensor | None:
    return outcome.outputs[output].parts if output < len(outcome.outputs) else None


class ReferenceRuns:
    """Runs the reference, and keeps each outcome so that no call is run twice.

    The outcomes may take many megabytes. It must not refer to what uses it, since a cycle would
    keep them until the next garbage collection, which is rare.
    """

    def __init__(self, run: Callable[[Args], Outcome]) -> None:
        self._run = run
        self._kept: list[tuple[Args, Outcome]] = []

    def remember(self, args: Args, outcome: Outcome) -> None:
        """Store a run that was made in advance, as in a batch with others."""
        self._kept.append((args, outcome))

    def has_run(self, args: Args) -> bool:
        return any(earlier == args for earlier, _ in self._kept)

    def gave(self, outputs: Sequence[Tensor]) -> bool:
        """Whether these very outputs are those of one of the runs."""
        return any(outputs is outcome.outputs for _, outcome in self._kept)

    def run(self, args: Args) -> Outcome:
        for earlier, outcome in self._kept:
            if earlier == args:
                return outcome
        self.remember(args, outcome := self._run(args))
        return outcome

    def rerun(self, output: int, args: Args) -> Tensor | None:
        """One output for a variation of the call, which is kept only if it is small."""
        is_large = any(tensor.numel > _LARGEST_KEPT for _, tensor in tensors_in(args))
        return output_of(self._run(args) if is_large else self.run(args), output)
