"""Derivatives are judged in every mode, and a kink is counted and never blamed."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwitness.errors import FieldError
from opwitness.fuzz.derived.gradients import reasons
from opwitness.fuzz.derived.gradients.cotangents import LAYOUTS, cotangent
from opwitness.fuzz.derived.gradients.settings import Gradients
from opwitness.fuzz.ops.case_files import parse_case
from opwitness.fuzz.ops.registry import known_op
from opwitness.fuzz.triage.witness import findings_in
from opwitness.model.case_file import CaseFile, format_case_file
from opwitness.model.derivative import MODES
from opwitness.model.run import format_json
from opwitness.model.tensor import Tensor, unify_overlaps
from opwitness.reports.repro.common import ReproContext
from support import case, longs, save_repro, script_fails, tensor

X = [[0.5, -1.25, 2.0], [1.5, 0.75, -0.25]]


def differentiated(op, inputs, mode="reverse", incoming="contiguous", /, **args):
    settings = Gradients(tuple(inputs.split()), mode, incoming)
    return case(op, **args).with_plan(derived=(settings,))


def verdict_on(runner, given_case):
    return runner.run(known_op(given_case.op).spec, [given_case])[0]


def test_a_right_derivative_passes_in_every_mode(pytorch):
    operands = {"self": tensor(X, strides=(1, 2)), "other": tensor([1.5, 2, -3], "complex64")}
    for mode in MODES:
        product = differentiated("aten.mul.Tensor", "self other", mode, "sliced", **operands)
        verdict = verdict_on(pytorch, product)
        assert (verdict.problems, verdict.derivative) == ((), ""), mode


@pytest.mark.parametrize("op", ["aten.rms_norm.default", "aten._fused_rms_norm.default"])
def test_a_default_epsilon_is_that_of_the_calls_dtype(pytorch, op):
    args = {"input": tensor([2.0**-9]), "normalized_shape": (1,), "weight": None, "eps": None}
    verdict = verdict_on(pytorch, differentiated(op, "input", **args))
    assert (verdict.problems, verdict.derivative) == ((), "")


@pytest.mark.parametrize(
    ("given_case", "reason"),
    [
        (differentiated("aten.relu.default", "self", self=tensor([0.0, 1])), reasons.KINK),
        (differentiated("aten.median.default", "self", self=tensor([1.0] * 5)), reasons.KINK),
        (differentiated("aten.exp.default", "self", self=tensor([80.0])), reasons.EXTREME),
        (
            differentiated(
                "aten.scatter.src",
                "src",
                self=tensor([0.0]),
                dim=0,
                index=longs([0, 0]),
                src=tensor([1.0, 2]),
            ),
            reasons.DUPLICATES,
        ),
        (
            differentiated(
                "aten.qr.default", "self", self=tensor([[-1.0, -1, -1], [-1, 1, 1], [0, -1, -1]])
            ),
            reasons.SINGULAR,
        ),
        (
            differentiated(
                "aten.linalg_slogdet.default",
                "A",
                A=tensor([[1.0, 0, 1], [1, 0.50000006, -0.5], [1, 0.50000006, -0.50000006]]),
            ),
            reasons.SINGULAR,
        ),
        (
            differentiated(
                "aten.orgqr.default", "input2", self=tensor([[0.0]]), input2=tensor([1.0])
            ),
            reasons.SINGULAR,
        ),
        (
            differentiated(
                "aten.scatter_add.default",
                "src",
                self=tensor([0.0]),
                dim=0,
                index=longs([0]),
                src=tensor([1.0, 2]),
            ),
            reasons.NO_DERIVATIVE,
        ),
        (
            differentiated("aten.xlogy.Tensor", "other", self=tensor([0.0]), other=tensor([0.0])),
            reasons.KINK,
        ),
        (
            differentiated(
                "aten.stft.default",
                "self",
                self=tensor([[0.0] * 4] * 2, strides=(0, 1)),
                n_fft=4,
                return_complex=True,
            ),
            reasons.OF_LAYOUT,
        ),
    ],
    ids=lambda each: getattr(each, "op", ""),
)
def test_what_has_no_derivative_is_counted_and_not_judged(pytorch, given_case, reason):
    verdict = verdict_on(pytorch, given_case)
    assert (verdict.problems, verdict.derivative) == ((), reason)
    assert verdict.conclusion()[0] == "not-judged"


LIVE = {
    "gradient": differentiated("aten.softshrink.default", "self", self=tensor([0.0]), lambd=0),
    "second derivative": differentiated(
        "aten.logdet.default", "self", "forward-over-forward", self=tensor([[2.0]], "float64")
    ),
    "refused": differentiated(
        "aten.dist.default", "self other", self=tensor([1.0]), other=tensor([0.0]), p=0
    ),
    "forward mode": differentiated(
        "aten._foreach_maximum.Scalar", "self[0]", "forward", self=(tensor([1.0]),), scalar=3
    ),
}


@pytest.mark.parametrize("words", LIVE)
def test_pytorchs_wrong_derivatives_are_named_and_have_repros(
    pytorch, words, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    _, findings = findings_in(pytorch, known_op(LIVE[words].op), LIVE[words])
    (finding,) = (each for each in findings if each.problem.assertion.derivative)
    assert words in finding.problem.detail
    assert json.loads(format_json(finding.problem))["detail"] == finding.problem.detail
    assert script_fails(save_repro(finding, ReproContext(pytorch.target.environment)))


def test_the_settings_survive_a_case_file():
    stored = differentiated("aten.sin.default", "self", "forward", "padded", self=tensor(X))
    text = format_case_file(CaseFile(stored, known_op(stored.op).schema))
    assert parse_case(text).case == stored


@pytest.mark.parametrize(
    ("given_settings", "cause"),
    [
        ({"inputs": ["index"]}, "plan.gradients.inputs"),
        ({"inputs": []}, "must name a float"),
        ({"inputs": ["self"], "mode": "backward"}, "plan.gradients.mode"),
        ({"inputs": ["self"], "incoming": "wide"}, "plan.gradients.incoming"),
    ],
)
def test_bad_settings_are_refused(given_settings, cause):
    one = {"dtype": "float32", "shape": [1], "values": [0]}
    args = {"self": one, "dim": 0, "index": one | {"dtype": "int64"}}
    text = json.dumps({"op": "aten.gather", "args": args, "plan": {"gradients": given_settings}})
    with pytest.raises(FieldError, match=cause):
        parse_case(text)


@settings(max_examples=60)
@given(
    st.lists(st.integers(0, 4), max_size=4),
    st.sampled_from(LAYOUTS),
    st.sampled_from(["bfloat16", "complex64"]),
)
def test_a_cotangent_is_a_tensor_that_its_layout_can_hold(shape, layout, dtype):
    made = cotangent(Tensor.of(np.zeros(shape), dtype), layout, 1)
    assert made.shape == tuple(shape) and made.parts.numbers().all()
    assert unify_overlaps(made.spec, made.flat).tobytes() == made.data
