"""Calls past 2^31 elements, on real C and Python kernels."""

import json
from pathlib import Path

import pytest

from opwitness.fuzz.derived.huge.settings import Huge
from opwitness.fuzz.ops.registry import all_ops
from support import case, read_run, script_fails, tensor

EMBEDDING = """\
#include <string.h>
#include "opwitness.h"
static OwStatus embedding(OwCall *call) {
  const OwTensor *weight = call->args[0].tensor, *indices = call->args[1].tensor;
  const int64_t width = weight->shape[1];
  OW_SUPPORT(call, ow_numel(indices) < 1000, "too many indices");
  for (int64_t n = 0; n < ow_numel(indices); n++) {
    const int64_t start = OW_DATA(int64_t, indices)[n] * width;
    memcpy(OW_DATA(float, &call->outputs[0].tensor) + n * width, OW_DATA(float, weight) + start,
           width * sizeof(float));
  }
  return OW_OK;
}
OW_KERNEL_FOR("aten.embedding.default", embedding, "float32 indices=int64 contiguous legal static")
"""
NEG = """\
#include "opwitness.h"
static OwStatus neg(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  const int count = (int)ow_numel(self);
  for (int n = 0; n < count; n++) OW_DATA(uint8_t, out)[n] = -OW_DATA(uint8_t, self)[n];
  return OW_OK;
}
OW_KERNEL_FOR("aten.neg.default", neg, "uint8 contiguous legal static")
"""
CAT = """\
#include <string.h>
#include "opwitness.h"
static OwStatus cat(OwCall *call) {
  const OwValue *list = &call->args[0];
  const OwTensor *out = &call->outputs[0].tensor;
  OW_SUPPORT(call, call->args[1].integer % out->ndim == 0, "only along rows");
  int64_t written = 0;
  for (int64_t n = 0; n < list->length; n++) {
    const OwTensor *part = list->items[n].tensor;
    const int64_t bytes = ow_numel(part);
    if (bytes) memcpy(OW_DATA(uint8_t, out) + written, OW_DATA(uint8_t, part), (size_t)bytes);
    written += bytes;
  }
  return OW_OK;
}
OW_KERNEL_FOR("aten.cat.default", cat, "uint8 contiguous legal static")
"""
# Enough for one weight and a stride as long as the row. Only the last rows are judged, so it skips
# the others, which would take a minute.
CONVOLUTION = """\
#include "opwitness.h"
static OwStatus convolution(OwCall *call) {
  const OwTensor *x = call->args[0].tensor, *w = call->args[1].tensor;
  for (int64_t n = x->shape[0] > 999 ? x->shape[0] - 999 : 0; n < x->shape[0]; n++) {
    const int64_t start = n * x->shape[2];
    OW_DATA(float, &call->outputs[0].tensor)[n] = OW_DATA(float, x)[start] * *OW_DATA(float, w);
  }
  return OW_OK;
}
OW_KERNEL_FOR("aten.convolution.default", convolution, "float32 contiguous legal static")
"""
IN_PYTHON = """\
def embedding(weight, indices, *options):
    if indices.numel() > 1000:
        raise NotImplementedError
    starts = (indices.long() * weight.shape[1]).int().clamp(min=0)
    return weight[starts // max(weight.shape[1], 1)]
KERNELS = {"aten.embedding.default": embedding}
"""


def search(cli, file, source, *flags, out="run"):
    Path(file).write_text(source)
    target = ("--target", f"{'c' if file.endswith('.c') else 'python'}:{file}")
    result = cli("fuzz", *target, "--cases", 60, "--seed", 1, "--out", out, *flags)
    assert result.code in (0, 1), result.err
    return target, [each for each in read_run(out)["findings"] if each["path"] == "kernel"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("file", "source", "fixed", "kind"),
    [
        (
            "lookup.c",
            EMBEDDING.replace("const int64_t start", "const int start"),
            EMBEDDING,
            "memory",
        ),
        ("neg.c", NEG, NEG.replace("(int)", "").replace("int ", "int64_t "), "unwritten"),
        ("cat.c", CAT.replace("const int64_t bytes", "const int bytes"), CAT, "memory"),
        ("lookup.py", IN_PYTHON, IN_PYTHON.replace(".int()", ""), "value"),
    ],
    ids=["position", "count", "list", "python"],
)
def test_a_contiguous_kernel_that_overflows_32_bits_is_found(cli, file, source, fixed, kind):
    target, findings = search(cli, file, source, "--huge")
    (finding,) = [each for each in findings if "2^31" in each["trigger"]]
    assert finding["kind"] == kind and finding["elements"] <= 3
    assert script_fails(Path("run", finding["repro"]))
    assert cli("replay", Path("run", finding["case"]), *target).code == 1
    Path(file).write_text(fixed)
    assert not script_fails(Path("run", finding["repro"]))


@pytest.mark.thorough
@pytest.mark.parametrize(("wraps_at", "code"), [("INT32_MAX", 1), ("INT64_MAX", 0)])
def test_a_counter_that_wraps_and_never_ends_is_a_hang(cli, wraps_at, code):
    walk = f"""
  for (volatile int64_t at = 0; at < ow_numel(weight); at = (at + 65536) & {wraps_at}) {{}}
  return OW_OK;"""
    Path("lookup.c").write_text(EMBEDDING.replace("\n  return OW_OK;", walk))
    args = {
        "weight": {"dtype": "float32", "shape": [1, 1], "values": [1]},
        "indices": {"dtype": "int64", "shape": [1], "values": [0]},
    }
    plan = {"huge": {"padded": ["weight"], "shifted": "indices"}}
    stored = {"op": "aten.embedding.default", "args": args, "plan": plan}
    Path("a.json").write_text(json.dumps(stored))
    result = cli("replay", "a.json", "--target", "c:lookup.c", "--timeout", 0.5)
    assert result.code == code and ("kernel hang" in result.out) == bool(code)


@pytest.mark.thorough
def test_a_sound_kernel_passes_and_may_refuse_the_size(cli):
    assert search(cli, "lookup.c", EMBEDDING, "--huge")[1] == []
    (tally,) = read_run("run")["ops"].values()
    assert tally["reach"]["special huge"] and tally["unsupported"]


def test_a_call_that_needs_more_memory_than_is_free_is_not_run(cli, monkeypatch):
    Path("neg.c").write_text(NEG)
    args = {"self": {"dtype": "uint8", "shape": [1], "values": [1]}}
    plan = {"huge": {"padded": ["self"]}}
    Path("a.json").write_text(json.dumps({"op": "aten.neg.default", "args": args, "plan": plan}))
    assert cli("replay", "a.json", "--target", "c:neg.c").code == 1
    monkeypatch.setattr("opwitness.fuzz.derived.huge.check.free_memory", lambda: 1 << 30)
    result = cli("replay", "a.json", "--target", "c:neg.c")
    assert result.code == 2 and "nothing was compared" in result.err


@pytest.mark.thorough
def test_the_repro_passes_once_the_kernel_is_fixed(cli):
    _, findings = search(cli, "lookup.py", IN_PYTHON, "--huge")
    (finding,) = [each for each in findings if "2^31" in each["trigger"]]
    Path("lookup.py").write_text(IN_PYTHON.replace(".int()", ""))
    assert not script_fails(Path("run", finding["repro"]))


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("aten.mean.dim", {"dim": (0,)}),
        ("aten._softmax.default", {"dim": 0, "half_to_float": False}),
        ("aten.slice.Tensor", {"end": 1000}),
    ],
)
def test_a_call_whose_answer_the_zeros_would_change_is_not_judged(pytorch, op, options):
    small = case(op, self=tensor([40.0], "float64"), **options)
    grown = small.with_plan(derived=(Huge(("self",)),))
    plain, huge = (pytorch.run(all_ops()[op].spec, [c])[0] for c in (small, grown))
    assert plain.compared and huge.unsupported and not (huge.compared or huge.problems)


@pytest.mark.parametrize(
    ("huge", "words"),
    [
        ({"padded": []}, "names no tensor"),
        ({"padded": ["slef"]}, "plan.huge.padded"),
        ({"padded": ["other"]}, "other must be contiguous, with a dimension"),
        ({"padded": ["self"], "shifted": "other"}, "int32 or int64"),
    ],
)
@pytest.mark.thorough
def test_a_plan_that_cannot_be_followed_is_refused(cli, huge, words):
    args = {
        "self": {"dtype": "float32", "shape": [1], "values": [1]},
        "other": {"dtype": "float32", "shape": [], "values": [1]},
    }
    Path("a.json").write_text(
        json.dumps({"op": "aten.add.Tensor", "args": args, "plan": {"huge": huge}})
    )
    result = cli("replay", "a.json")
    assert result.code == 2 and words in result.err


@pytest.mark.thorough
@pytest.mark.parametrize(("width", "code"), [("int", 1), ("int64_t", 0)])
def test_a_convolution_grows_by_its_batch(cli, width, code):
    Path("conv.c").write_text(CONVOLUTION.replace("int64_t start", f"{width} start"))
    args = {
        "input": {
            "dtype": "float32",
            "shape": [1, 1, 128],
            "values": [{"repeat": 2, "times": 128}],
        },
        "weight": {"dtype": "float32", "shape": [1, 1, 1], "values": [3]},
        "bias": None,
        "stride": [128],
        "padding": [0],
        "dilation": [1],
        "output_padding": [0],
        "transposed": False,
        "groups": 1,
    }
    stored = {
        "op": "aten.convolution.default",
        "args": args,
        "plan": {"huge": {"padded": ["input"]}},
    }
    Path("a.json").write_text(json.dumps(stored))
    assert cli("replay", "a.json", "--target", "c:conv.c").code == code
