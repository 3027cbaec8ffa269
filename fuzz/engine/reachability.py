"""Whether a defect in one of ExecuTorch's kernels also shows through an exported model."""

from functools import cache

from msgspec.structs import replace

from opwitness.fuzz.generation.op import Op
from opwitness.model.finding import Finding
from opwitness.model.problem import Problem
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.registry import load_target


@cache
def _programs() -> Runner:
    return Runner(load_target("executorch-pte"))


def with_reachability(op: Op, finding: Finding) -> Finding:
    """Nothing is said of an illegal call, which no program is given."""
    if finding.signature.symptom.path != "kernel" or finding.is_illegal:
        return finding
    problems: tuple[Problem, ...] = ()
    if _programs().target.has(op.spec):
        _programs().restart("kernel")
        (verdict,) = _programs().run(op.spec, [finding.case], only="kernel")
        problems = verdict.problems
    # A failure before execution is another defect, which keeps a model from reaching this one.
    symptoms = (each.symptom for each in problems if each.symptom.path == "kernel")
    shows = any((each.site or "execution").startswith("execution") for each in symptoms)
    words = "is reachable from" if shows else "does not show through"
    return replace(
        finding, reachable=shows, diagnosis=(*finding.diagnosis, f"{words} an exported model")
    )
