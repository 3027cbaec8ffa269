"""No false alarm on correct kernels; one minimal finding for each defect."""

import re

import numpy as np
import pytest

from opwitness.fuzz.engine.chunk import Chunk
from opwitness.fuzz.engine.search import search
from opwitness.fuzz.generation.features import count_unusual, features_of
from opwitness.fuzz.ops.registry import all_ops
from opwitness.fuzz.shrink.value_passes import simpler_numbers
from opwitness.fuzz.triage.witness import findings_in
from opwitness.kernels_c.build import BUNDLED
from opwitness.model.case import Case, map_tensors, tensors_in
from opwitness.model.tensor import Tensor
from opwitness.oracles.startup import open_runner
from support import (
    BAG,
    EMBEDDING,
    bag,
    batches,
    case,
    longs,
    python_target,
    read_run,
    symptoms,
    tensor,
)

BUNDLED_SOURCE = "".join(path.read_text() for path in BUNDLED.glob("*.c"))
BUNDLED_OPS = [op for name, op in all_ops().items() if f'"{name}"' in BUNDLED_SOURCE]
SLOW_OPS = re.compile("batch_norm|convolution|quantized_decomposed")


@pytest.mark.parametrize(
    "op",
    [
        pytest.param(op, marks=pytest.mark.thorough if SLOW_OPS.search(op.name) else ())
        for op in BUNDLED_OPS
    ],
    ids=lambda op: op.name,
)
def test_bundled_kernels_pass(bundled, op):
    result = search(bundled, op, Chunk(op.name, seed=0, number=0, cases=1000))
    assert [each.problem for each in result.candidates if each.symptom.path == "kernel"] == []
    legal = result.tally.cases - sum(result.tally.rules.values())
    assert result.tally.compared > 0.9 * legal > 600
    assert result.tally.rules


def kernel_findings(cli, body, op=EMBEDDING, cases=1000):
    target = python_target("k.py", body, op)
    cli("fuzz", "--target", target, "--cases", cases, "--seed", 1, "--out", "run")
    return [each for each in read_run("run")["findings"] if each["path"] == "kernel"]


@pytest.mark.thorough
def test_two_defects_with_one_symptom_are_two_findings(cli):
    body = """
    if weight.dtype == torch.bfloat16: out = out + 1
    if weight.storage_offset(): out = torch.zeros_like(out)
    """
    triggers = {each["trigger"] for each in kernel_findings(cli, body)}
    assert triggers == {"needs bfloat16 weight", "needs a storage offset in weight"}


@pytest.mark.thorough
def test_a_defect_on_plain_inputs_does_not_hide_one_in_a_layout(cli):
    body = """
    if len(weight) == 3: out = torch.ones_like(out)
    if indices.storage_offset(): out = torch.zeros_like(out)
    """
    triggers = {each["trigger"] for each in kernel_findings(cli, body, cases=2000)}
    assert triggers == {"shows on plain inputs", "needs a storage offset in indices"}


@pytest.mark.thorough
def test_state_that_leaks_between_calls_is_one_stateful_finding(cli):
    body = """
    if state.get("size", 0) > out.numel(): out = torch.zeros_like(out)
    state["size"] = out.numel()
    """
    (finding,) = kernel_findings(cli, body)
    assert (finding["kind"], finding["elements"]) == ("stateful", 5)
    assert finding["witness"].count("call ") == 2


@pytest.mark.thorough
def test_a_hang_is_shrunk_and_the_run_goes_on(cli):
    target = python_target("k.py", "if weight.dtype == torch.int8: time.sleep(60)")
    cli("fuzz", "--target", target, "--cases", 3000, "--seed", 1, "--timeout", 0.5, "--out", "run")
    run = read_run("run")
    assert [(f["kind"], f["trigger"]) for f in run["findings"]] == [("hang", "needs int8 weight")]
    assert run["ops"][EMBEDDING]["compared"] > 2000


def smaller_by_one(witness):
    for label, each in tensors_in(witness.calls[0]):
        for dim, size in enumerate(each.shape):
            for at in range(size if size > 1 else 0):
                cut = Tensor.of(np.delete(each.array, at, dim), each.dtype)
                edit = lambda name, old: cut if name == label else old  # noqa: B023, E731
                yield witness.with_calls(map_tensors(witness.calls[0], edit))


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(4))
def test_any_failing_case_shrinks_to_a_minimal_witness(tmp_path, seed):
    op = all_ops()[BAG]
    # It takes two rows and two indices, so that the witness has dimensions left to cut.
    body = """
    if args[4] == 1 and len(weight) > 1 and len(indices) > 1 and (weight < 0).any():
        out = (out[0] + 1, *out[1:])
    """
    with open_runner(python_target(tmp_path / "k.py", body, BAG), (), None) as runner:
        drawn = (each for (each, *_) in batches(op, 200, seed, n_payloads=1) if not each.is_dynamic)
        failing = next(each for each in drawn if "value" in symptoms(runner, each, "kernel"))
        _, findings = findings_in(runner, op, failing)
        (finding,) = [
            each for each in findings if each.signature.symptom.kind == "value" and each.under_test
        ]
        assert finding.trigger == "needs mode=mean and a negative value in weight"
        assert (finding.case.elements, count_unusual(features_of(op, finding.case))) == (5, 1)
        smaller = list(smaller_by_one(finding.case))
        assert len(smaller) == 4
        assert not any("value" in symptoms(runner, each, "kernel") for each in smaller)


def test_a_long_witness_shrinks_to_the_shortest_length(tmp_path):
    body = "if len(indices) >= 257: out = out + 1"
    indices = np.random.default_rng(0).integers(0, 50, 4096)
    failing = case(EMBEDDING, weight=tensor(np.ones((50, 7))), indices=longs(indices))
    with open_runner(python_target(tmp_path / "k.py", body), (), None) as runner:
        _, (finding,) = findings_in(runner, all_ops()[EMBEDDING], failing)
    assert finding.case.calls[0]["indices"] == longs([0] * 257)
    assert finding.trigger == "needs 257 elements in indices"


def test_a_sequence_shrinks_to_the_call_that_fails(pytorch):
    calls = (bag(mode=2).calls[0], bag(indices=[0] * 9, offsets=[], mode=2).calls[0])
    _, (finding,) = findings_in(pytorch, all_ops()[BAG], Case(BAG, calls))
    assert (len(finding.case.calls), finding.case.elements) == (1, 2)


@pytest.mark.parametrize(
    ("body", "weight", "diagnosis"),
    [
        (
            "out = weight.as_strided(weight.shape, (weight.shape[1], 1))[indices]",
            tensor([[1, 2], [3, 4]], strides=(1, 2)),
            ("ignores the strides of weight",),
        ),
        (
            "out = weight.as_strided(weight.shape, weight.stride(), 0)[indices]",
            tensor([[1, 2], [3, 4]], offset=1),
            ("ignores the storage offset of weight",),
        ),
        ("out = out * (weight.stride(1) == 1)", tensor([[1, 2], [3, 4]], strides=(1, 2)), ()),
    ],
)
@pytest.mark.thorough
def test_a_diagnosis_is_given_only_if_it_predicts_the_result(tmp_path, body, weight, diagnosis):
    failing = case(EMBEDDING, weight=weight, indices=longs([0, 1]))
    with open_runner(python_target(tmp_path / "k.py", body), (), None) as runner:
        _, (finding,) = findings_in(runner, all_ops()[EMBEDDING], failing)
    assert finding.diagnosis == diagnosis


@pytest.mark.parametrize("least", [3, 5000, 2**20 + 12345, 2**62 + 1])
def test_an_integer_shrinks_to_a_threshold_in_few_steps(least):
    value, tries = 2**63 - 1, 0
    while better := [each for each in simpler_numbers(value) if least <= each < value]:
        value, tries = better[0], tries + simpler_numbers(value).index(better[0]) + 1
    assert tries < 1000 and value <= least * (1.01 if least > 2**13 else 1)
