"""The wheel's `llama` kernels, and a decoder under ExecuTorch's target."""

import subprocess
from dataclasses import replace

import pytest
from decoder_model import save_decoder

from opwitness.cli.examples import read_model
from opwitness.cli.session import repro_context
from opwitness.fuzz.engine.chunk import Chunk
from opwitness.fuzz.engine.search import search
from opwitness.fuzz.ops.case_files import read_case
from opwitness.fuzz.ops.registry import all_ops
from opwitness.fuzz.triage.witness import findings_in
from opwitness.model.case import tensors_in
from opwitness.model.outcome import Outcome
from opwitness.oracles.checks import legality
from opwitness.oracles.checks.unjudged import UNSPECIFIED
from opwitness.oracles.observation import Call
from opwitness.oracles.startup import open_runner
from opwitness.reports.repro.native import native_test
from opwitness.reports.repro.python import python_repro
from support import CORPUS, script_fails

pytestmark = pytest.mark.extras

OPS = [op for op in all_ops().values() if "llama" in op.sets]


@pytest.fixture(scope="module")
def wheel():
    with open_runner("executorch", (), None) as runner:
        yield runner


def test_every_kernel_is_fuzzed_or_left_out_with_a_reason(wheel):
    kernels = wheel.target.executor
    assert {name for name in kernels.ops if name.startswith("llama.")} == {op.name for op in OPS}
    left_out = [name for name in kernels.left_out if name.startswith("llama")]
    assert left_out == ["llama::fallback.out", "llama::quantized_moe_ffn.out"]


@pytest.mark.parametrize("op", OPS, ids=lambda op: op.name)
def test_the_kernel_agrees_with_our_reference(wheel, op):
    result = search(wheel, op, Chunk(op.name, 0, 0, cases=60))
    assert result.tally.compared > 30 and UNSPECIFIED not in result.tally.unjudged
    legal = [each for each in result.candidates if not op.spec.all_broken(each.case)]
    # The transform keeps its sums in half, which the corpus records.
    wrong = [
        each
        for each in legal
        if "mat" not in each.case.tensors or each.case.tensors["mat"].dtype != "float16"
    ]
    assert [each.problem.detail for each in wrong if not each.case.plan.dtypes] == []


def test_a_repro_links_the_kernels_library(wheel, tmp_path):
    stored = read_case(CORPUS / "executorch/update_cache--kernel-memory.json").case
    _, (finding,) = findings_in(wheel, all_ops()[stored.op], stored)
    (tmp_path / "repro.py").write_text(python_repro(finding, repro_context(wheel, ())))
    assert script_fails(tmp_path / "repro.py")
    (plain,) = wheel.target.executor.origin.build_steps("aten.neg.default")
    assert not any("custom_ops" in word for word in plain)
    test = native_test(finding, repro_context(wheel, ()), wheel.target.executor.origin)
    assert "#include <executorch/extension/llm/custom_ops/op_update_cache.h>\n" in test
    assert "torch::executor::native::update_cache_out(context_, value, cache, " in test


def test_each_function_that_a_test_would_call_is_in_the_library(wheel):
    origin = wheel.target.executor.origin
    symbols = subprocess.check_output(["nm", "-DC", origin.llama_flags[0]], text=True)
    functions = [origin.bindings[op.name].function for op in OPS]
    assert [each for each in functions if f" T {each}(" not in symbols] == []


def test_fake_is_not_blamed_for_refusing_a_malformed_call():
    """The wheel's eager kernel answers a call whose keys and values differ in shape."""
    given = read_case(CORPUS / "executorch/custom_sdpa--kernel-accepts-invalid-2.json").case
    op_spec = all_ops()[given.op].spec.as_registered()
    (rule,) = op_spec.broken_rules(given)
    assert rule.name == "value-shape"

    def blames(broken):
        call = Call(op_spec, 0, given.first_call, broken, None)
        call.eager, call.fake = Outcome("ok"), Outcome("rejected", message="sizes differ")
        return any(legality.traces_what_eager_runs(call.on_fake()))

    assert not blames(rule) and blames(replace(rule, is_declared=False))


def test_a_decoder_is_fuzzed_as_its_program_runs(wheel, tmp_path):
    path = save_decoder(tmp_path / "m.pt2", is_functional=True)
    used, left_out = read_model(path, wheel.target)
    copies = {"aten.view_copy.default", "aten.permute_copy.default", "aten.expand_copy.default"}
    assert {*copies, "llama.update_cache.default"} <= used.keys()
    assert "the target lacks it" not in left_out.values()
    inputs = [each for call in used["aten.bmm.default"] for _, each in tensors_in(call)]
    assert all(each.spec.is_plain for each in inputs)
