"""The repro of a defect that takes two kernel instances in one process."""

import pytest

from c_projects import compile_c
from opwitness.cli.session import repro_context
from opwitness.fuzz.ops.registry import all_ops
from opwitness.fuzz.triage.witness import findings_in
from opwitness.oracles.startup import open_runner
from support import case, save_repro, script_fails, tensor

SOURCE = """\
#include "opwitness_elements.h"
static OwStatus negate(OwCall *call) {
  const OwTensor *x = call->args[0].tensor, *out = &call->outputs[0].tensor;
  static int first_bits;
  if (!first_bits) first_bits = x->dtype.bits;
  for (int64_t n = 0; n < ow_numel(x); n++) {
    ow_store(out, n, SLIP && first_bits != x->dtype.bits ? 42 : -ow_load(x, n));
  }
  return OW_OK;
}
OW_KERNEL_FOR("aten.neg.default", negate, "float32 float64 contiguous static legal")
"""


@pytest.mark.thorough
@pytest.mark.parametrize("target", ["c:libk.c", "c:libk.so"])
def test_each_call_gets_outputs_of_its_own(cli, target):
    op = all_ops()["aten.neg.default"]
    calls = {"self": tensor([[1, 2], [3, 4]], "float64")}, {"self": tensor([5])}
    compile_c(SOURCE.replace("SLIP", "1"), "libk.so")
    with open_runner(target, (), None) as runner:
        _, (finding,) = findings_in(runner, op, case(op.name, *calls).with_plan(separate=True))
        save_repro(finding, repro_context(runner, ()))
    assert finding.signature.symptom.kind == "stateful" and script_fails("repro.py")
    compile_c(SOURCE.replace("SLIP", "0"), "libk.so")
    assert not script_fails("repro.py")
