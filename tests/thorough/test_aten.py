"""`@aten` and `--gradients` as commands, with the seeds of the installed torch."""

import json
import random
import runpy
from pathlib import Path

import pytest

import opwitness
from opwitness.cli.session import repro_context
from opwitness.fuzz.derived.gradients.reasons import EXTREME
from opwitness.fuzz.derived.gradients.settings import Gradients
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.generate import draw_legal_call
from opwitness.fuzz.ops.case_files import parse_case
from opwitness.fuzz.ops.registry import all_ops, known_op, select_ops
from opwitness.fuzz.ops.seeded import catalog
from opwitness.fuzz.triage.witness import findings_in
from opwitness.model.derivative import MODES
from opwitness.oracles.startup import open_runner
from support import case, read_run, save_repro, script_fails, tensor

pytestmark = pytest.mark.thorough

BACKWARD = Path(__file__).parents[2] / "benchmarks/backward"
SEEDED = ("--seed", "1", "--jobs", "1", "--out", "run", "--no-history")

# Its backward pass is right once FIXED is set. Until then it is wrong only in the mode MODE.
SQUARE = """\
import os, torch
state = {"calls": 0}
def is_wrong(mode):
    return os.environ.get("MODE") == mode and not os.environ.get("FIXED")
class Square(torch.autograd.Function):
    @staticmethod
    def forward(x):
        return x * x
    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs), ctx.save_for_forward(*inputs)
        state["latest"], ctx.passes = ctx, 0
    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        ctx.passes += 1
        slips = {
            "reverse": True,
            "reverse-with-graph": torch.is_grad_enabled(),
            "reverse-after-another-call": state["latest"] is not ctx,
            "reverse-twice": ctx.passes > 1,
        }
        if is_wrong("reverse-over-reverse"):
            return 2 * x.detach() * grad
        return (3 if any(is_wrong(k) and v for k, v in slips.items()) else 2) * x * grad
    @staticmethod
    def jvp(ctx, tangent):
        return (3 if is_wrong("forward") else 2) * ctx.saved_tensors[0] * tangent
KERNELS = {"aten.square": Square.apply}
"""


def test_every_overload_is_reached_or_has_a_reason(cli):
    listed = json.loads(cli("ops", "@aten", "--target", "torch", "--json").out)
    reached = {row["name"]: row["reached"] for row in listed["ops"]}
    assert reached.keys() | listed["left_out"].keys() >= set(catalog.overloads())
    assert reached.keys().isdisjoint(listed["left_out"]) and len(reached) > 2300
    assert reached["aten.lgamma.default"] == "seeded with OpInfo's samples"
    assert reached["aten._foreach_sin_.default"] == "derived from aten._foreach_sin.default"
    assert "qint" in listed["left_out"]["aten.quantize_per_tensor.default"]


def test_eager_answers_most_of_what_a_seeded_op_draws(pytorch):
    source, space = random.Random(0), pytorch.target.space
    seeded = [op for op in select_ops(["@aten"], pytorch.target) if op.name not in all_ops()]
    answered = []
    for op in seeded[::5]:
        cases = (
            draw_legal_call(RandomDraw(source, 1), op, space, pytorch.results_of) for _ in range(4)
        )
        answered += [pytorch.answer(op.spec, each.first_call).ok for each in cases if each]
    assert sum(answered) > 0.65 * len(answered) > 800


def test_a_python_kernel_for_a_seeded_op_is_judged(cli):
    Path("k.py").write_text(
        "import torch\n"
        "def qr(a, mode):\n"
        "    q, r = torch.linalg.qr(a, mode)\n"
        "    return -q, -r\n"
        "def hardswish(x):\n"
        "    return x * (x + 3).clamp(0, 7) / 6\n"
        "KERNELS = {'aten.linalg_qr': qr, 'aten.hardswish': hardswish}\n"
    )
    assert cli("fuzz", "--target", "python:k.py", "--cases", 200, *SEEDED).code == 1
    found = {(each["op"], each["kind"]) for each in read_run("run")["findings"] if each["blocking"]}
    assert ("aten.hardswish.default", "value") in found
    assert not any(op == "aten.linalg_qr.default" for op, _ in found)


HARDSWISH = """
#include <math.h>
#include "opwitness.h"
static OwStatus hardswish(OwCall *call) {
  const float *x = OW_DATA(const float, call->args[0].tensor);
  const OwTensor *output = &call->outputs[0].tensor;
  for (int64_t at = 0; at < ow_numel(output); at++)
    OW_DATA(float, output)[at] = x[at] * (fminf(fmaxf(x[at] + 3, 0), TOP) / 6);
  return OW_OK;
}
OW_KERNEL_FOR("aten.hardswish.default", hardswish, "float32 output=float32 contiguous static legal")
"""


@pytest.mark.parametrize(("top", "kinds"), [(6, set()), (7, {"value"})])
def test_a_c_kernel_for_a_seeded_op_is_judged(cli, top, kinds):
    Path("k.c").write_text(HARDSWISH.replace("TOP", str(top)))
    result = cli("fuzz", "--target", "c:k.c", "--cases", 300, *SEEDED)
    found = {each["kind"] for each in read_run("run")["findings"] if each["blocking"]}
    assert (result.code, found) == (len(kinds), kinds), result.out


@pytest.mark.parametrize("mode", [*list(MODES)[:4], "forward", "reverse-over-reverse"])
def test_a_slip_in_one_mode_is_named_and_its_repro_follows_it(cli, monkeypatch, mode):
    monkeypatch.setenv("MODE", mode)
    Path("k.py").write_text(SQUARE)
    x = {"dtype": "float32", "shape": [2], "values": [1.5, 2]}
    plan = {"gradients": {"inputs": ["self"], "mode": mode}}
    Path("c.json").write_text(json.dumps({"op": "aten.square", "args": {"self": x}, "plan": plan}))
    given = parse_case(Path("c.json").read_text()).case
    with open_runner("python:k.py", (), None) as runner:
        _, (finding,) = findings_in(runner, known_op(given.op), given)
        save_repro(finding, repro_context(runner, ()))
    assert f"`self` at [0] by {MODES[mode].words}" in finding.problem.detail
    assert script_fails("repro.py")
    monkeypatch.setenv("FIXED", "1")
    assert not script_fails("repro.py")


OVERFLOWING_DIV = """
import torch
class Div(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(y)
        return x / y
    @staticmethod
    def backward(ctx, grad):
        (y,) = ctx.saved_tensors
        return grad * y**4 / y**5, None
KERNELS = {"aten.div.Tensor": lambda self, other: Div.apply(self, other)}
"""


@pytest.mark.parametrize(("other", "is_wrong"), [(2.0**39, True), (2.0**100, False)])
def test_a_vast_input_that_needs_no_gradient_may_overflow_a_backward_pass(cli, other, is_wrong):
    Path("k.py").write_text(OVERFLOWING_DIV)
    given = case("aten.div.Tensor", self=tensor([1.0]), other=tensor([other]))
    given = given.with_plan(derived=(Gradients(("self",), "reverse", "contiguous"),))
    with open_runner("python:k.py", (), None) as runner:
        (verdict,) = runner.run(known_op(given.op).spec, [given])
    assert (bool(verdict.problems), verdict.derivative) == (is_wrong, "" if is_wrong else EXTREME)


def floats(values, *shape):
    return {"dtype": "float32", "shape": shape or [len(values)], "values": values}


HUBER_OPTIONS = {"delta": 1.0, "reduction": "mean"}
ZEROS, OF_X = floats([0, 0, 0]), {"inputs": ["x"]}


@pytest.mark.parametrize(
    ("name", "args", "settings", "status"),
    [
        (
            "right/layer_norm_stats",
            {"x": floats([1.6711318] * 3), "weight": ZEROS, "bias": ZEROS, "eps": 1e-5},
            {"inputs": ["weight"]},
            "passed",
        ),
        (
            "right/attention_blocked",
            {
                "q": floats([12, -10.140625], 1, 2),
                "k": floats([60, 0, 31.290903, -32.992607], 2, 2),
                "v": floats([34, 34], 2, 1),
                "causal": False,
            },
            {"inputs": ["q"], "mode": "reverse-over-reverse"},
            "passed",
        ),
        (
            "right/huber_clamped",
            {"x": floats([-1], 1, 1), "target": floats([-2, 0], 1, 2), **HUBER_OPTIONS},
            {"inputs": ["x"], "mode": "reverse-over-reverse"},
            "not-judged",
        ),
        ("right/row_product_scans", {"x": floats([64] * 32 + [1 / 64] * 32)}, OF_X, "not-judged"),
        (
            "right/row_product_scans",
            {"x": floats([1] * 64 + [64] * 32 + [1 / 64] * 32, 2, 64)},
            OF_X | {"mode": "through-cotangents"},
            "not-judged",
        ),
        ("wrong/row_product", {"x": floats([64, 0, 2])}, OF_X, "failed"),
    ],
    ids=["constant row", "terms", "kinks", "vast product", "beside one", "small product"],
)
def test_what_a_sound_backward_pass_may_do_is_not_blamed(cli, name, args, settings, status):
    declaration = "opwitness.declare_kernel(kernel, reference=reference, examples=[example()])"
    source = (BACKWARD / f"{name}.py").read_text()
    Path("k.py").write_text(f"{source}\nimport opwitness\n{declaration}\n")
    plan = {"gradients": settings}
    Path("c.json").write_text(json.dumps({"op": "user.kernel", "args": args, "plan": plan}))
    result = cli("replay", "c.json", "--target", "python:k.py")
    assert f"{status}  c.json" in result.out and result.code == (status == "failed")


def test_gradients_need_autograd(cli):
    result = cli("fuzz", "embedding", "--gradients")
    assert result.code == 2 and "--gradients needs" in result.err


def check(name, seconds):
    names = runpy.run_path(str(BACKWARD / f"{name}.py"))
    options = {"examples": [names["example"]()], "gradients": True, "time": seconds, "seed": 1}
    return opwitness.check(names["kernel"], reference=names["reference"], **options)


def test_check_finds_a_backward_pass_that_ignores_strides():
    with pytest.raises(opwitness.ConformanceError, match="an incoming gradient that is") as caught:
        check("wrong/swiglu_flat", 60)
    assert ("kernel", "gradient") in caught.value.kinds


def test_check_passes_another_subgradient_and_counts_the_kinks():
    assert "has a kink or a tie" in check("right/bias_relu", 3).summary


def test_a_kernel_must_follow_a_reference_whose_gradient_is_a_surrogate():
    import torch

    def reference(x):
        return x * x.detach()

    options = {"examples": [torch.ones(3)], "gradients": True, "seed": 1}
    with pytest.raises(opwitness.ConformanceError, match="the reference gives"):
        opwitness.check(lambda x: x * x, reference=reference, time=30, **options)
    passed = opwitness.check(lambda x: x.detach() * x, reference=reference, time=3, **options)
    assert "is a surrogate" in passed.summary  # Of the second derivatives.


SURROGATE_KERNEL = """
import opwitness, torch
opwitness.declare_kernel(
    lambda x: x.detach() * x, reference=lambda x: x * x.detach(), examples=[torch.ones(3)], name="k"
)
"""


def test_a_surrogate_is_not_blamed_where_it_happens_to_equal_the_slope(cli):
    Path("k.py").write_text(SURROGATE_KERNEL)
    zero = {"dtype": "float32", "shape": [1], "values": [0]}
    plan = {"gradients": {"inputs": ["x"], "mode": "reverse-over-reverse"}}
    Path("c.json").write_text(json.dumps({"op": "user.k", "args": {"x": zero}, "plan": plan}))
    result = cli("replay", "c.json", "--target", "python:k.py")
    assert result.code == 0 and "is a surrogate" in result.out


def test_kinks_that_cancel_in_a_reference_are_no_surrogate():
    import torch

    options = {"examples": [torch.zeros(3)], "gradients": True, "time": 2, "seed": 1}
    passed = opwitness.check(lambda x: x * 1, reference=lambda x: x.relu() - (-x).relu(), **options)
    assert "Derivatives were judged" in passed.summary


def test_check_fails_if_no_derivative_was_compared():
    import torch

    with pytest.raises(opwitness.ConformanceError, match="no derivative was compared"):
        options = {"examples": [torch.ones(3)], "gradients": True, "time": 1}
        opwitness.check(lambda x: x.detach().sin(), reference=torch.sin, **options)
