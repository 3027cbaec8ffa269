"""Whether a defect in one of ExecuTorch's kernels also shows through an exported model."""

from functools import cache

from msgspec.structs import replace

from opwitness.fuzz.generation.op import Op
from opwitness.model.finding import Finding
from opwitness.model.paths import KERNEL
from opwitness.model.problem import Problem
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.registry import load_target


@cache
def _programs() -> Runner:
    return Runner(load_target("executorch-pte"))


def with_reachability(op: Op, finding: Finding) -> Finding:
    """The finding, saying whether a model reaches it. No model makes an illegal call."""
    if not finding.problem.symptom.is_in_kernel or finding.is_illegal:
        return finding
    problems: tuple[Problem, ...] = ()
    if _programs().target.has(op.spec):
        _programs().restart(KERNEL.name)
        (verdict,) = _programs().run(op.spec, [finding.case], only=KERNEL.name)
        problems = verdict.problems
    # A failure before execution is another defect, which keeps a model from reaching this one.
    symptoms = (each.symptom for each in problems if each.symptom.is_in_kernel)
    shows = any((each.site or "execution").startswith("execution") for each in symptoms)
    words = "is reachable from" if shows else "does not show through"
    return replace(
        finding, reachable=shows, diagnosis=(*finding.diagnosis, f"{words} an exported model")
    )
