"""What a contract excuses, what it still catches, and what is drawn under it."""

import contextlib
import dataclasses
import math
import random

import numpy as np
import pytest
import torch

from opwitness.fuzz.generation.choices import Choices, ReplayDraw
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.generate import draw_batch, draw_legal_call
from opwitness.fuzz.generation.large import draw_large
from opwitness.fuzz.generation.strategies.layouts import layout_of
from opwitness.fuzz.ops.registry import all_ops
from opwitness.fuzz.triage.witness import findings_in
from opwitness.model.case import structure_of
from opwitness.model.contract import parse_contract
from opwitness.model.contract_inputs import why_outside
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import parse_supported
from opwitness.model.tensor import Tensor, channels_last_spec
from opwitness.oracles.loading.imports import NO_IMPORTS
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.python import PythonExecutor
from opwitness.oracles.targets.target import Target
from support import case, neg, tensor

pytestmark = pytest.mark.usefixtures("pytorch")  # It readies this process to be forked.

LAYER_NORM, SUM, ADD = "aten.native_layer_norm.default", "aten.sum.dim_IntList", "aten.add.Tensor"
ROWS = case(
    LAYER_NORM, input=tensor([[1, 2, 4]]), normalized_shape=(3,), weight=None, bias=None, eps=1e-5
)


def contract(**keys):
    return parse_contract(keys, "contract", needs_ops=False)


@contextlib.contextmanager
def judging(op, kernel, supports="", **promised):
    """Gives a function from a case and a contract's keys to a verdict."""
    executor = PythonExecutor.of_function(op, kernel, NO_IMPORTS)
    executor.supported_by_op = {op: parse_supported(supports, op)}
    contracts = {op: contract(**promised)} if promised else {}
    with Runner(Target("python", executor, contracts=contracts)) as runner:

        def judge(given, **keys):
            spec = dataclasses.replace(all_ops()[op].spec, contract=contract(**keys))
            return runner.run(spec, [given])[0]

        judge.findings = lambda given: findings_in(runner, all_ops()[op], given)[1]
        yield judge


def kinds(verdict):
    return [each.symptom.kind for each in verdict.problems]


def half_sum(x, dim, keepdim, dtype):
    terms = x.half().numpy().reshape(-1)
    return torch.tensor(float(np.cumsum(terms, dtype=np.float16)[-1]), dtype=x.dtype)


def total(values):
    return case(SUM, self=tensor(values), dim=(0,))


def test_extra_error_is_allowed_up_to_its_limit_and_its_use_is_measured():
    with judging("aten.neg.default", lambda x: 2**-8 - x) as judge:
        given = neg([1, 4])
        assert kinds(judge(given)) == kinds(judge(given, atol=0.0039)) == ["value"]
        assert judge(given, atol=2**-6).excused == {"error": 0.25}
        assert judge(given, rtol=2**-7).excused == {"error": 0.5}
        assert judge(given, ulps=2**15).excused == {"error": 1}
        assert kinds(judge(given, rtol=2**-9)) == ["value"]
        assert judge(given, atol=3).unjudged == "the contract admits any value"
        assert kinds(judge(neg([math.nan, 1e-3]), rtol=0.5)) == ["value"]


def test_on_integers_atol_is_codes_and_a_wrap_is_not_one_code():
    with judging("aten.neg.default", lambda x: 1 - x) as judge:
        verdict = judge(neg([0, 5], "int8"), atol=1)
        assert (kinds(verdict), verdict.unjudged) == ([], None)
        assert kinds(judge(neg([-127], "int8"), atol=1)) == ["value"]
        assert kinds(judge(neg([2**62], "int64"), atol=0.5)) == ["value"]


def test_a_narrow_accumulator_excuses_its_own_rounding_and_no_more():
    values = np.random.default_rng(0).uniform(0.5, 2, 40)
    with judging(SUM, half_sum) as judge:
        assert kinds(judge(total(values))) == ["value"]
        verdict = judge(total(values), accumulate="float16")
        assert not (verdict.problems or verdict.unjudged) and 0 < verdict.excused["accumulate"] < 1
        long = judge(total(np.full(4096, 1.5)), accumulate="float16")
        assert (kinds(long), long.unjudged) == ([], "the contract admits any value")
    with judging(SUM, lambda x, *rest, dtype: half_sum(x[2:], *rest, dtype)) as judge:
        assert kinds(judge(total(values), accumulate="float16")) == ["value"]
    with judging("aten.exp.default", lambda x: x.exp().half().float()) as judge:
        given = case("aten.exp.default", self=tensor(values))
        assert kinds(judge(given, accumulate="bfloat16")) == ["value"]


def test_a_case_outside_the_contract_is_not_run():
    with judging("aten.neg.default", lambda x: -x.nan_to_num()) as judge:
        assert kinds(judge(neg([math.inf]))) == ["value"]
        word, reason = judge(neg([math.inf]), finite=True).conclusion()
        assert word == "not-judged" and "outside the kernel's contract: `self` holds inf" in reason


@pytest.mark.parametrize(
    ("returned", "outputs", "found"),
    [
        (lambda y, mean, rstd: y, [0], []),
        (lambda y, mean, rstd: (y, None, rstd), [0, 2], []),
        (lambda y, mean, rstd: (y, None, 2 * rstd), [0, 2], ["value"]),
        (lambda y, mean, rstd: (y, mean), [0, 2], ["shape"]),
        (lambda y, mean, rstd: (y + 1, torch.empty(9), None), [0], ["value"]),
    ],
)
def test_only_the_listed_outputs_are_judged(returned, outputs, found):
    with judging(LAYER_NORM, lambda *args: returned(*torch.native_layer_norm(*args))) as judge:
        assert kinds(judge(ROWS, outputs=outputs)) == found


def test_scratch_hides_no_change_to_another_input():
    def add(x, y, alpha):
        return x + y + 0 * (x.zero_() + y.zero_())

    with judging(ADD, add) as judge:
        given = case(ADD, self=tensor([1]), other=tensor([2]))
        (problem,) = judge(given, overwrites=["self"]).problems
        assert problem.detail == "changed its input `other`"
        assert judge(given, overwrites=["self", "other"]).excused == {"overwrites": 0}


def test_every_drawn_value_keeps_the_contract():
    op, limits = all_ops()["aten.mul.Tensor"], contract(range=[0.5, 8], overwrites=["self"])
    space, source = SearchSpace(planned=True, contracts={op.name: limits}), random.Random(0)
    cases = [each for _ in range(60) for each in draw_batch(RandomDraw(source, 8), op, space)]
    assert any(len(each.calls) > 1 for each in cases)
    assert not any(why_outside(limits, op.schema, each) for each in cases)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (LAYER_NORM, "normalized_shape.length=1 weight=none input.rank=2 input.shape[-1]%32"),
        ("aten.mm.default", "self.shape[-1]%256 mat2.shape[1]%8"),
        ("aten.convolution.default", "groups=1 transposed=false dilation=1 input.rank=4"),
        ("aten._softmax.default", "dim=-1 rank=3"),
    ],
)
def test_draws_keep_an_adapters_limits_and_can_be_replayed(name, text):
    op, supported = all_ops()[name], parse_supported(f"legal static {text}", name)
    space, source, filled = SearchSpace(supported_by_op={name: supported}), random.Random(0), set()
    for _ in range(20):
        (drawn,) = draw_batch(draw := RandomDraw(source, 1), op, space)
        assert supported.admits(drawn) and not op.spec.all_broken(drawn)
        replay = ReplayDraw(source, 1, Choices.of(draw))
        (again,) = draw_batch(replay, op, space)
        assert replay.forced or structure_of(again.first_call) == structure_of(drawn.first_call)
        filled |= {repr(structure_of(drawn.first_call))} if drawn.elements else set()
    assert len(filled) >= 14


@pytest.mark.parametrize("calls", ["static", ""])
def test_payloads_stay_equally_legal_when_a_limit_changes_an_option(calls):
    op = all_ops()["aten.index_select.default"]
    text = f"legal dim=0 self.rank=2 {calls}"
    space = SearchSpace(planned=True, supported_by_op={op.name: parse_supported(text, op.name)})
    source = random.Random(0)
    for _ in range(150):
        cases = draw_batch(RandomDraw(source, 8), op, space)
        assert len({frozenset(op.spec.all_broken(each)) for each in cases}) == 1


@pytest.mark.parametrize(
    ("text", "has_far"),
    [
        ("mat2.layout=contiguous", True),
        ("contiguous self.layout=strided", True),
        ("contiguous self.layout=near", False),
        ("near mat2.layout=contiguous", False),
    ],
)
def test_each_tensor_is_drawn_in_its_own_layouts_at_the_first_try(text, has_far):
    op, source = all_ops()["aten.mm.default"], random.Random(0)
    space = SearchSpace(far="often", supported=parse_supported(text, op.name))
    drawn = [draw_legal_call(RandomDraw(source, 1), op, space, None) for _ in range(120)]
    assert all(each.first_call["mat2"].spec.is_plain for each in drawn)
    seen = {layout_of(each.first_call["self"].spec) for each in drawn}
    assert {None, "transposed", "sliced"} <= seen and ("far-strided" in seen) == has_far


@pytest.mark.thorough
def test_a_witness_shrinks_within_a_tensors_layouts():
    last = Tensor(channels_last_spec("float32", (2, 3, 2, 2)), tensor(np.ones(24)).data)
    supports = "rank=4 self.layout=channels-last"
    with judging("aten.neg.default", lambda x: x.clone(), supports) as judge:
        (finding,) = judge.findings(case("aten.neg.default", self=last))
    assert finding.case.first_call["self"].spec.is_channels_last and finding.case.elements < 24


@pytest.mark.thorough
def test_a_large_draw_does_not_grow_a_size_that_a_limit_replaces():
    op = all_ops()["aten.neg.default"]
    supported = parse_supported("float32 rank=2 self.shape[-1]=8", op.name)
    space, source = SearchSpace(supported_by_op={op.name: supported}), random.Random(0)
    drawn = [draw_large(source, op, space, lambda _, a: [a["self"].spec]) for _ in range(8)]
    assert any(drawn) and all(supported.admits(large) for large, _ in filter(None, drawn))


@pytest.mark.thorough
def test_a_witness_shrinks_to_one_block():
    with judging("aten.neg.default", lambda x: x.clone(), "self.shape[-1]%32") as judge:
        (finding,) = judge.findings(neg(np.ones((2, 7 * 32))))
    assert finding.case.first_call["self"].shape == (32,) and finding.shrunk
    assert finding.trigger == "shows on plain inputs"


@pytest.mark.parametrize(
    ("ends", "trigger"),
    [([-9, -2], "shows on plain inputs"), ([-9, 9], "needs a negative value in self")],
)
def test_a_trigger_leaves_out_what_the_contract_gives_every_call(ends, trigger):
    with judging("aten.neg.default", lambda x: -x.abs(), "float32", range=ends) as judge:
        (finding,) = judge.findings(neg([-3]))
    assert finding.trigger == trigger


def scribble(x):
    return -x + 0 * x.fill_(7)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("kernel", "given", "offer"),
    [
        (scribble, neg([1]), {"overwrites": '["self"]'}),
        (lambda x: -x.nan_to_num(0, math.inf, -math.inf), neg([math.nan]), {"finite": "true"}),
        (lambda x: -x.clamp(-1e5, 1e5), neg([1e9]), {"range": "[-10000, 10000]"}),
        (lambda x: -x * 1.0007, neg([1]), {"rtol": "0.002"}),
        (lambda x: 3e-4 - x, neg([1]), {"atol": "0.001"}),
        (lambda x: -(x * 1.0007 + 1e-9), neg([1]), {"rtol": "0.002", "atol": "2e-09"}),
        (lambda x: -x | 1, neg([2], "int8"), {"ulps": "1"}),
        (lambda x: -x | 1, neg([2], "int64"), None),
        (lambda x: -x * 1.5, neg([1e-3]), None),
        (lambda x: -x.clamp(-100, 100), neg([1e9]), None),
        (lambda x: -x.flip(0) if x.ndim else -x, neg([1, 1.001]), None),
        (half_sum, total([0.1, 0.7]), {"accumulate": '"float16"'}),
        (lambda *args: torch.native_layer_norm(*args)[0], ROWS, {"outputs": "[0]"}),
    ],
)
def test_the_narrowest_contract_is_offered_and_none_for_a_gross_error(kernel, given, offer):
    dtype = next(iter(given.tensors.values())).dtype
    supports = f"{dtype} legal" + (
        " rank=1 dim=0 keepdim=false numel=1.." if given.op == SUM else ""
    )
    with judging(given.op, kernel, supports) as judge:
        (finding,) = judge.findings(given)
    assert (finding.offer and finding.offer.terms()) == offer


@pytest.mark.thorough
def test_flushing_subnormals_is_not_taken_for_a_narrow_sum():
    def mm(x, y):
        return x.masked_fill(x.abs() < 2**-126, 0) @ y

    given = case("aten.mm.default", self=tensor([[1.4e-39, 0]]), mat2=tensor([[64], [0]]))
    with judging(given.op, mm, "float32 legal self.shape[1]=2..") as judge:
        (finding,) = judge.findings(given)
    assert list(finding.offer.terms()) == ["atol"]
