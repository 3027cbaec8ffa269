"""The ATen ops that have no hand-written record are judged from their schemas, with no seeds."""

import json
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwitness.errors import FieldError, OpwitnessError
from opwitness.fuzz.derived.malformed import Malformed
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.tensors import split_payloads
from opwitness.fuzz.ops.case_files import parse_case
from opwitness.fuzz.ops.registry import known_op, select_ops
from opwitness.fuzz.ops.seeded import store
from opwitness.fuzz.ops.seeded.conventions import Conventions
from opwitness.fuzz.ops.seeded.generator import SeededGenerator
from opwitness.fuzz.ops.seeded.harvest import relatives
from opwitness.fuzz.ops.seeded.seed import Seed
from opwitness.fuzz.triage.witness import findings_in
from opwitness.model.case_file import CaseFile, format_case_file
from opwitness.model.outcome import PAST_LIMITS
from opwitness.model.paths import DECOMPOSITION
from opwitness.model.tensor import Tensor
from opwitness.oracles.executor import Request
from opwitness.reports.repro.common import ReproContext
from support import case, save_repro, script_fails, symptoms, tensor

MATRIX = tensor([[2.0, 1], [1, 3], [0, -1]])


@pytest.fixture(autouse=True)
def without_seeds(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(store, "_file", lambda: pytest.fail("the seeds were read"))


def test_naming_an_op_that_has_a_record_reads_no_seeds(pytorch):
    names = [op.name for op in select_ops(["relu", "aten.sum.dim_IntList"], pytorch.target)]
    assert names == ["aten.relu.default", "aten.relu.out", "aten.sum.dim_IntList"]


def test_an_op_that_is_left_out_says_why(pytorch):
    with pytest.raises(OpwitnessError, match="cannot be fuzzed, since it takes or gives sparse"):
        select_ops(["_sparse_softmax"], pytorch.target)


def test_a_list_that_is_written_is_judged_item_by_item(pytorch):
    sliced = tensor([1.0, 2], strides=(2,))
    assert not symptoms(pytorch, case("aten._foreach_neg_.default", self=(MATRIX, sliced)))
    options = {"weight_decay": 0.0, "momentum": 0.0, "lr": 1.0, "dampening": 0.0}
    options |= dict.fromkeys(("nesterov", "maximize", "is_first_step"), False)
    lists = {"self": (MATRIX, tensor([0.0, 0])), "grads": (MATRIX, sliced)}
    step = case("aten._fused_sgd_.default", **lists, momentum_buffer_list=(), **options)
    (problem,) = pytorch.run(known_op(step.op).spec, [step])[0].problems
    assert problem.detail.startswith("self[1] at [1] is nan")


def test_a_malformed_call_may_be_answered_but_must_not_read_past_an_input(pytorch):
    harmless = case("aten.lerp.Scalar", self=MATRIX, end=tensor([1.0]), weight=0.5)
    (verdict,) = pytorch.run(known_op(harmless.op).spec, [harmless.with_plan(malformed=True)])
    assert not verdict.problems and verdict.conclusion()[0] == "not-judged"
    short = case("aten._weight_norm.default", v=MATRIX, g=tensor([[1.0]]))
    assert ("eager", "crash") not in symptoms(pytorch, short)
    assert ("eager", "crash") in symptoms(pytorch, short.with_plan(malformed=True))


def test_a_malformed_call_never_switches_the_checks_off():
    op = known_op("aten.segment_reduce.default")
    seed = {"data": tensor([1.0]), "reduce": "sum", "lengths": tensor([1], "int64"), "unsafe": True}
    calls = [op.schema.with_defaults(seed)]
    op = Op(
        op.spec,
        SeededGenerator(op.spec, Conventions(op.name), lambda: calls),
        takes_malformed_calls=True,
    )
    source = random.Random(0)
    drawn = [c for _ in range(100) for c in Malformed().draw(RandomDraw(source, 1), op) or ()]
    assert {each.calls[0]["unsafe"] for each in drawn} == {False}


@pytest.mark.thorough
def test_a_guarded_crash_has_a_repro(pytorch, monkeypatch, tmp_path):
    monkeypatch.undo()
    monkeypatch.chdir(tmp_path)
    short = case("aten._weight_norm.default", v=MATRIX, g=tensor([[1.0]])).with_plan(malformed=True)
    _, (finding,) = findings_in(pytorch, known_op(short.op), short)
    assert finding.is_illegal
    assert script_fails(save_repro(finding, ReproContext(pytorch.target.environment)))


def test_factors_are_judged_by_what_they_reconstruct(pytorch):
    op, args = known_op("aten.linalg_qr.default").spec, {"A": MATRIX, "mode": "reduced"}
    q, r = pytorch.answer(op, args).outputs

    def negated(factor):
        return Tensor.laid_out(factor.spec, -factor.values)

    assert pytorch.agrees(op, args, [negated(q), negated(r)], 0)
    assert not pytorch.agrees(op, args, [negated(q), r], 0)


def test_a_complex_result_of_a_record_is_judged(pytorch):
    op, z = known_op("aten.mul.Tensor").spec, tensor([1 + 2j], "complex64")
    assert pytorch.agrees(op, {"self": z, "other": z}, [tensor([-3 + 4j], "complex64")], 0)
    assert not pytorch.agrees(op, {"self": z, "other": z}, [tensor([-3 - 4j], "complex64")], 0)
    op, args = known_op("aten._to_copy.default").spec, {"self": z, "dtype": "complex128"}
    assert not pytorch.agrees(op, op.schema.with_defaults(args), [tensor([1], "complex128")], 0)


@pytest.mark.parametrize("edges", [20, 60], ids=["elements", "memory"])
def test_a_result_far_larger_than_its_inputs_is_past_the_limits(pytorch, edges):
    bins = (tensor([float(n) for n in range(edges)]),) * 5
    vast = case("aten._histogramdd_from_bin_tensors.default", self=tensor([[1.0] * 5]), bins=bins)
    (verdict,) = pytorch.run(known_op(vast.op).spec, [vast])
    assert not verdict.problems and "past the limit" in verdict.conclusion()[1]


ONE, ZERO = tensor([1.0]), tensor([0.0])
CORNERS = [
    case("aten.group_norm.default", input=tensor([[2.5]]), num_groups=1, weight=tensor([2.0])),
    case("aten.special_multigammaln.default", self=tensor([-7.992983e-05]), p=3),
    case(
        "aten.smooth_l1_loss_backward.default",
        grad_output=ONE,
        self=ZERO,
        target=ZERO,
        reduction=0,
        beta=0.0,
    ),
    case(
        "aten._log_softmax_backward_data.default",
        grad_output=ZERO,
        output=tensor([128.0]),
        dim=0,
        input_dtype="float32",
    ),
    case(
        "aten._scaled_dot_product_flash_attention_for_cpu_backward.default",
        **dict.fromkeys(("grad_out", "value", "out"), tensor([[[[0.0, 0]]]])),
        **dict.fromkeys(("query", "key"), tensor([[[[8.0, 8]]]])),
        logsumexp=tensor([[[0.0]]]),
        dropout_p=0.0,
        is_causal=False,
    ),
]


@pytest.mark.parametrize("corner", CORNERS, ids=lambda each: each.op)
def test_a_sound_answer_in_a_corner_is_no_finding(pytorch, corner):
    assert not symptoms(pytorch, corner)


def test_garbage_beside_a_corner_is_still_wrong(pytorch):
    for corner, change in zip(CORNERS, ({}, {"self": tensor([2.0])}, {"self": ONE}), strict=False):
        op, args = known_op(corner.op).spec, corner.first_call | change
        garbage = tensor([[7.0]] if "norm" in corner.op else [7.0])
        assert not pytorch.agrees(op, args, [garbage], 0)


def test_a_decomposition_that_needs_much_memory_is_past_the_limits(pytorch):
    op = known_op("aten.cumsum.default").spec
    for size, is_run in ((100, True), (12_000, False)):
        request = Request([case(op.schema.op, self=tensor([0.0] * size), dim=0)], (), 30)
        (((outcome,),),) = pytorch.executors[DECOMPOSITION].run(op, [request])
        assert outcome.ok if is_run else outcome.message == PAST_LIMITS.message


def test_a_view_that_cannot_be_read_is_no_crash(pytorch):
    assert not symptoms(pytorch, case("aten._neg_view.default", self=tensor([True], "bool")))


def test_a_decomposition_must_not_answer_for_values_that_eager_refuses(pytorch):
    loss = case("aten.binary_cross_entropy.default", self=tensor([0.5]), target=tensor([2.0]))
    assert symptoms(pytorch, loss) == {("decomposition", "accepts-invalid")}


NUMBERS = st.booleans() | st.integers(-9, 9) | st.floats() | st.complex_numbers()


@settings(max_examples=80)
@given(NUMBERS, NUMBERS)
def test_numbers_survive_a_case_file(other, alpha):
    stored = case("aten.add.Tensor", self=MATRIX, other=other, alpha=alpha)
    text = format_case_file(CaseFile(stored, known_op(stored.op).schema))
    assert repr(parse_case(text).case) == repr(stored)


def test_a_number_stands_for_a_tensor_only_where_torch_takes_one():
    one = {"dtype": "float32", "shape": [], "values": [1]}
    with pytest.raises(FieldError, match=r"args\.other"):
        parse_case(json.dumps({"op": "aten.maximum", "args": {"self": one, "other": 2}}))


def test_a_foreach_form_takes_its_items_from_the_plain_ops_calls():
    plain, foreach = (known_op(f"aten.{k}.Scalar").schema for k in ("add", "_foreach_add"))
    calls = [{"self": tensor([0.0] * n), "other": n, "alpha": 1} for n in (1, 2, 3)]
    assert relatives.stem_of(foreach.op) == relatives.stem_of(plain.op)
    adapted = list(relatives.adapted(foreach, plain, calls))
    assert [[each.numel for each in args["self"]] for args in adapted] == [[1], [2, 3], [3, 1, 2]]
    assert [args["scalar"] for args in adapted] == [1, 2, 3]


def test_sizes_that_are_equal_by_chance_are_untied(pytorch):
    op, square = known_op("aten.linalg_solve.default"), tensor([[2.0, 1], [1, 3]])
    args = op.schema.with_defaults({"A": square, "B": square})
    seed = Seed(op.schema, args, ("A", "B"), trusts=False)
    untied = seed.untied(lambda args: pytorch.answer(op.spec, args).ok)
    assert [len(each.slots) for each in seed.relations.free] == [4]
    assert [each.slots for each in untied.relations.free] == [
        (("B", 1),),
        (("A", 0), ("A", 1), ("B", 0)),
    ]


def test_varied_calls_keep_what_the_seeds_show():
    op = known_op("aten.bucketize.Tensor")
    seed = {"self": MATRIX, "boundaries": tensor([math.sqrt(n) for n in range(20)])}
    generator = SeededGenerator(
        op.spec, Conventions(op.name), lambda: [op.schema.with_defaults(seed)]
    )
    source = random.Random(0)
    drawn = [c for _ in range(60) for c in split_payloads(generator(RandomDraw(source, 4)), 4)]
    boundaries = [args["boundaries"].numbers() for args in drawn]
    assert all((each[1:] >= each[:-1]).all() for each in boundaries)
    assert len({args["self"].spec for args in drawn}) > 30
    assert {args["right"] for args in drawn} == {False, True}
