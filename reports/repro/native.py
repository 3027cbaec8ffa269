"""A finding as a C or C++ program, and as a test for the suite of the code under test."""

from collections.abc import Sequence
from typing import NamedTuple

from opwitness.kernels_c.executorch import stack
from opwitness.model.finding import Finding
from opwitness.model.origin import Origin
from opwitness.model.tensor import Spec, dense_strides
from opwitness.reports.repro import (
    c_literals,
    cpp_literals,
    gtest_literals,
    rendering,
    tensor_ptr_literals,
)
from opwitness.reports.repro.building import Build
from opwitness.reports.repro.common import ReproContext, as_run, calls_to_make, header
from opwitness.reports.words import printable

_HELPERS = {
    "c": c_literals,
    "cpp": cpp_literals,
    "gtest": gtest_literals,
    "brief": tensor_ptr_literals,
    "stack": stack,
}


class Instance(NamedTuple):
    """One instance of a kernel: the outputs that are planned for it, and the calls it gets."""

    outputs: tuple[Spec, ...]
    calls: range


def native_repro(finding: Finding, context: ReproContext, origin: Origin) -> str:
    source, asserts = native_program(finding, origin, origin.TEMPLATE)
    steps = printable(Build.of(origin, finding.case.op, context.project).shell_line())
    how = "repro.py builds and runs it. So does this line, in this folder:"
    lines = [*header(finding, context, asserts), "", how, steps]
    return _comment(lines) + source


def native_test(finding: Finding, context: ReproContext, origin: Origin) -> str | None:
    """`None` if it could assert nothing. A primitive op has no unboxed function to call."""
    if not origin.TEST_TEMPLATE or finding.schema.returned == "scalar":
        return None
    source, asserts = native_program(finding, origin, origin.TEST_TEMPLATE)
    return _comment(header(finding, context, asserts)[:-1]) + source if asserts else None


def native_program(finding: Finding, origin: Origin, folder: str) -> tuple[str, bool]:
    """The source that the templates in `folder` give, and whether it asserts the defect."""
    finding = as_run(finding)
    variables = rendering.variables_for(finding, origin) | _HELPERS
    assertions = rendering.macros(f"{folder}/assertions.j2", variables)
    name = rendering.assertion_name(finding, assertions)
    if name not in assertions:
        return "", False
    variables.update(assertions=assertions, assertion_name=name, instances=_instances(finding))
    return rendering.render(f"{folder}/program.j2", variables), name != rendering.OTHER


def _comment(lines: Sequence[str]) -> str:
    # Nothing in a message or a path may close the comment, or open another.
    text = "\n".join(f" * {line}".rstrip() for line in lines)
    safe = text.replace("*/", "*''/").replace("/*", "/''*").replace("??", "?''?")
    return f"/*\n{safe}\n */\n"


def _instances(finding: Finding) -> list[Instance]:
    problem, calls = finding.problem, calls_to_make(finding)
    if not finding.case.plan.separate:
        return [Instance(problem.planned, calls)]
    earlier = [
        Instance(tuple(map(_dense, outputs)), range(call, call + 1))
        for call, outputs in enumerate(problem.planned_before)
        if outputs or not problem.planned  # A call whose outputs are not known cannot be made.
    ]
    return [*earlier, Instance(problem.planned, calls[-1:])]


def _dense(spec: Spec) -> Spec:
    return Spec(spec.dtype, spec.shape, dense_strides(spec.shape, spec.dim_order))
