"""Each kind of defect gets its name, and what is merely different gets none."""

import gc
import itertools

import numpy as np
import pytest

from opwitness.fuzz.ops.registry import all_ops
from opwitness.model.case import Case, Plan
from opwitness.model.tensor import Spec
from opwitness.oracles.numerics.sensitivity import Sensitivity
from opwitness.oracles.planning.allocation import allocate
from opwitness.oracles.startup import open_runner
from support import BAG, EMBEDDING, bag, case, longs, python_target, symptoms, tensor

LOOKUP = case(EMBEDDING, weight=tensor([[1, 2], [3, 4]]), indices=longs([1, 0]))


@pytest.fixture
def kinds_of(tmp_path):
    numbers = itertools.count()

    def kinds(body, given_case):
        target = python_target(tmp_path / f"k{next(numbers)}.py", body, given_case.op)
        with open_runner(target, (), 0.5 if "sleep" in body else None) as runner:
            return symptoms(runner, given_case, "kernel")

    return kinds


@pytest.mark.parametrize(
    ("kind", "body"),
    [
        ("value", "out[1, 1] = 2.0000002"),
        ("dtype", "out = out.double()"),
        ("shape", "out = out[:1]"),
        ("shape", "out = None"),
        ("stride", "out = out.t().contiguous().t()"),
        ("unwritten", "right, out = out, torch.empty_like(out); out[0] = right[0]"),
        ("mutates-input", "indices.zero_()"),
        ("mutates-input", "weight.t_()"),
        ("reuses-output", "out = globals().setdefault('kept', out).copy_(out)"),
        ("crash", "os.abort()"),
        ("crash", "raise SystemExit(0)"),
        ("hang", "time.sleep(60)"),
        ("rejects-valid", "raise ValueError('no')"),
    ],
)
def test_kinds(kinds_of, kind, body):
    assert kinds_of(body, LOOKUP) == {kind}


@pytest.mark.parametrize(
    "body",
    [
        "print('noise' * 10**6)",
        "raise NotImplementedError",
        "os.fork()",
        "out = [out]",
        "globals()['last'] = out",
        "out = globals().setdefault('constant', out)",
    ],
)
def test_harmless_conduct(kinds_of, body):
    assert kinds_of(body, LOOKUP) == set()


def test_a_result_that_looks_like_the_fill_is_not_unwritten(bundled):
    lookalike = np.frombuffer(b"\x7b\x7b", np.float16).reshape(1, 1)
    given_case = case(EMBEDDING, weight=tensor(lookalike, "float16"), indices=longs([0]))
    assert symptoms(bundled, given_case) == set()


def test_a_result_that_depends_on_an_earlier_call_is_stateful(kinds_of):
    small = {**LOOKUP.calls[0], "indices": longs([1])}
    sequence = Case(EMBEDDING, (LOOKUP.calls[0], small))
    assert kinds_of("out = state.setdefault('first', out)", sequence) == {"stateful"}
    assert kinds_of("out = out + (len(out) == 1)", sequence) == {"value"}


def test_the_rules_say_what_is_legal_even_where_eager_does_not(kinds_of, pytorch):
    decreasing = bag(indices=[0, 0], offsets=[0, 2, 1], mode=1)
    assert kinds_of("out[0].zero_()", decreasing) == {"accepts-invalid"}
    assert kinds_of("", decreasing) == set()
    # Its fast path, which only contiguous tensors take, also gives another answer.
    assert symptoms(pytorch, decreasing) == {("eager", "accepts-invalid"), ("eager", "value")}


def test_outside_the_contract_either_answer_passes(kinds_of):
    assert (
        kinds_of("", bag(padding_idx=5))
        == kinds_of("raise ValueError", bag(padding_idx=5))
        == set()
    )


REPLACE = "out = ({}, *out[1:])".format


def test_sums_may_round_in_any_order(kinds_of):
    values = np.random.default_rng(0).standard_normal((3000, 1)) * 1000
    given_case = bag(values, range(3000))
    assert kinds_of(REPLACE("weight[indices].flip(0).sum(0, True)"), given_case) == set()
    assert kinds_of(
        REPLACE("weight[indices].half().float().sum(0, True)"), bag(values[:3], range(3))
    )


def test_a_long_sum_of_small_integers_is_exact(kinds_of):
    given_case = bag([[1], [-4], [4]], [0] + [1, 2] * 4000)
    assert kinds_of(REPLACE("weight[indices[1:]].sum(0, True)"), given_case) == {"value"}


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_either_of_eagers_answers_to_a_short_last_offset_passes(kinds_of, dtype):
    given_case = bag(tensor([[2], [7]], dtype), [0, 1], [0, 1], include_last_offset=True)
    for answer, expected in ((2, set()), (9, set()), (7, {"value"})):
        assert kinds_of(REPLACE(f"torch.full_like(out[0], {answer})"), given_case) == expected


def test_float64_can_blame_eager(bundled):
    given_case = bag([[2], [7]], [0, 1], [0, 1], include_last_offset=True)
    assert symptoms(bundled, given_case) == {("eager", "value")}


def test_any_tied_row_is_a_valid_argmax(kinds_of):
    given_case = bag([[5], [5], [1], [5]], [0, 1, 2], mode=2)
    assert kinds_of("out[3].fill_(1)", given_case) == set()
    assert (
        kinds_of("out[3].fill_(2)", given_case)
        == kinds_of("out[3].fill_(3)", given_case)
        == {"value"}
    )


def test_a_kernel_is_not_blamed_for_a_crash_that_it_inherits(kinds_of, bundled):
    given_case = bag(offsets=[], mode=2)
    assert kinds_of("", given_case) == set()
    assert symptoms(bundled, given_case) == {("eager", "crash")}


def test_fake_alone_does_not_judge_a_kernels_metadata(bundled):
    args = bag(tensor([[0]], "float64"), include_last_offset=True).calls[0]
    given_case = Case("aten._embedding_bag_forward_only.default", (args,))
    assert symptoms(bundled, given_case.with_plan(bounds=(("offsets", (2,)),))) == {
        ("eager", "crash")
    }


def test_a_crash_of_the_float64_run_is_a_finding_about_that_call(pytorch):
    (verdict,) = pytorch.run(all_ops()[BAG].spec, [bag(offsets=[])])
    (problem,) = verdict.problems
    assert (problem.symptom.kind, problem.instead.calls[0]["weight"].dtype) == ("crash", "float64")


def test_the_run_goes_on_after_a_crash(pytorch):
    structures = [[bag()], [bag(offsets=[], mode=2)] * 2, [bag()]]
    verdicts = pytorch.run_all(all_ops()[BAG].spec, structures)
    assert [[each.compared for each in batch] for batch in verdicts] == [
        [True],
        [False] * 2,
        [True],
    ]


def test_an_output_planned_with_the_wrong_dtype_is_illegal(bundled):
    planned = LOOKUP.with_plan(dtypes=("float16",))
    (verdict,) = bundled.run(all_ops()[EMBEDDING].spec, [planned])
    assert (verdict.rule, verdict.rule_checked, verdict.problems) == ("output-dtype", True, ())


def test_bounds_change_the_planned_sizes_and_not_the_dtypes():
    from_eager, at_bounds = (Spec.contiguous("float32", [1]),), (Spec.contiguous("float16", [4]),)
    assert allocate([from_eager, at_bounds], Plan()) == (Spec.contiguous("float32", [4]),)


def test_decompositions_are_judged_under_torch_only(pytorch, bundled):
    ones = tensor([1])
    given_case = case(
        "aten._native_batch_norm_legit.default",
        **dict.fromkeys(("weight", "bias", "running_mean", "running_var"), ones),
        input=tensor([[1]], "bfloat16"),
        training=False,
        momentum=0.1,
        eps=0.1,
    )
    assert symptoms(pytorch, given_case) == {("fake", "dtype"), ("decomposition", "dtype")}
    assert symptoms(bundled, given_case) == {("fake", "dtype")}


def test_a_judged_case_is_freed_without_a_garbage_collection(pytorch):
    rows = tensor([[1000.1, 1000.2, 1000.4]])
    judged = case("aten.var.correction", self=rows, dim=(1,))
    spec = all_ops()[judged.op].spec
    gc.collect()
    gc.disable()
    try:
        before = count_alive(Sensitivity)
        assert pytorch.run(spec, [judged])[0].compared
        assert count_alive(Sensitivity) == before
    finally:
        gc.enable()


def count_alive(kind):
    return sum(type(each) is kind for each in gc.get_objects())
