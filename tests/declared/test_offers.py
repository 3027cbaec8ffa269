"""The triggers and offers of findings in functions that are checked against a reference."""

import pytest
import torch

from opwitness.fuzz.ops.declared.kernels import declaration
from opwitness.fuzz.ops.inferred.live_calls import case_arguments
from opwitness.fuzz.triage.witness import findings_in
from opwitness.model.case import Case
from opwitness.oracles.loading.imports import NO_IMPORTS
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.python import PythonExecutor
from opwitness.oracles.targets.target import Target

pytestmark = [pytest.mark.thorough, pytest.mark.usefixtures("pytorch")]

X = torch.linspace(-2, 2, 6)


def finding_in(kernel, reference, *example):
    op, call, supports = declaration(kernel, reference, examples=[example])
    executor = PythonExecutor.of_function(op.name, call, NO_IMPORTS, supports)
    given = Case(op.name, (case_arguments(op.schema, example, {}),))
    with Runner(Target("python", executor)) as runner:
        (finding,) = findings_in(runner, op, given)[1]
    return finding


def test_a_fixed_tables_values_are_not_in_a_trigger_and_lower_no_priority():
    def reference(codes, table):
        return table[codes.long()]

    codes, table = torch.arange(24, dtype=torch.uint8), torch.linspace(-1, 1, 256) ** 3
    finding = finding_in(lambda codes, table: reference(codes, table) / 2, reference, codes, table)
    assert (finding.trigger, finding.priority.level) == ("shows on plain inputs", "high")
    worst = finding.worst or finding
    assert worst.case.first_call["table"].flat.tolist() == table.tolist()


def test_a_code_that_is_off_by_one_beside_a_float_is_offered_one_ulp():
    def reference(x):
        return x * 2, (x > 0).to(torch.uint8) + 77

    finding = finding_in(lambda x: (x * 2, reference(x)[1] + 1), reference, X)
    assert finding.offer.terms() == {"ulps": "1"}


def test_no_atol_is_offered_that_would_pass_any_answer_for_the_witness():
    def reference(sums, bias):
        return sums / 16129 + bias

    sums = (X * 40000).int()
    finding = finding_in(lambda sums, bias: sums * 6.21e-5 + bias, reference, sums, X)
    assert list(finding.offer.terms()) == ["rtol"]
