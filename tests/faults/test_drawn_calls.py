"""Illegal calls vary and reach every kernel, and no drawn call is huge."""

import json
import math
import random
from pathlib import Path

import numpy as np
import pytest

from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.strategies.tensors import elements_in
from opwitness.fuzz.ops.inferred.guesses import guess
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.fuzz.ops.registry import all_ops
from opwitness.oracles.pytorch.internals import parse_schema
from support import batches, read_run, tensor

SEEDED = ("--seed", 1, "--jobs", 1, "--out", "run")
FLIP = """\
#include "opwitness.h"
static OwStatus flip(OwCall *call) {
  const OwTensor *out = &call->outputs[0].tensor;
  for (int64_t n = 0; n < ow_numel(out); n++) OW_DATA(float, out)[n] = 0;
  return OW_OK;
}
OW_KERNEL_FOR("aten.flip.default", flip, "float32 contiguous static")
"""


def test_an_illegal_rank_comes_with_any_sizes():
    op = all_ops()["aten._pdist_forward.default"]
    shapes = {cases[0].calls[0]["self"].shape for cases in batches(op, 1500, n_payloads=1)}
    assert {len(shape) for shape in shapes} >= {0, 1, 2, 3, 4}
    assert {shape[2] for shape in shapes if len(shape) == 3 and min(shape[:2]) > 1} >= {0, 1, 2}


@pytest.mark.thorough
def test_the_search_finds_a_crash_that_needs_an_empty_extra_dimension(cli):
    """PyTorch's own `_pdist_forward` dies on a shape such as [3, 2, 0]."""
    cli("fuzz", "aten._pdist_forward", "--target", "torch", "--cases", 2000, *SEEDED)
    assert ("eager", "crash") in {(f["path"], f["kind"]) for f in read_run("run")["findings"]}


@pytest.mark.parametrize(("dims", "rule"), [([2], "dims-in-range"), ([0, -2], "dims-distinct")])
def test_a_c_kernel_faces_a_call_that_eager_and_fake_refuse(cli, dims, rule):
    assert all_ops()["aten.flip.default"].spec.plan_illegal is None
    Path("flip.c").write_text(FLIP)
    args = {"self": {"dtype": "float32", "shape": [1, 2], "values": [0, 0]}, "dims": dims}
    Path("a.json").write_text(json.dumps({"op": "aten.flip.default", "args": args}))
    result = cli("replay", "a.json", "--target", "c:flip.c")
    assert result.code == 1 and f"accepted a call that breaks the rule `{rule}`" in result.out


def test_products_of_sizes_stay_bounded():
    schema = parse_schema("a::b(Tensor x, Tensor y, SymInt[] size) -> Tensor")
    args = {"x": tensor(np.ones((2, 4, 8))), "y": tensor(np.ones((16, 32))), "size": (16, 16, 32)}
    template, source = Template(schema, args), random.Random(0)
    calls = [template.vary(RandomDraw(source, 1)) for _ in range(300)]
    assert max(map(elements_in, calls)) <= 1 << 15
    assert max(math.prod(call["size"]) for call in calls) <= 1 << 15
    shapes = {call["x"].spec.shape for call in calls}
    assert len(shapes) > 2 and all(b == a * a and c == a * b for a, b, c in shapes)


def test_guessed_options_cannot_ask_for_a_huge_result():
    schema = parse_schema("a::b(Tensor x, int[] repeats, int[] size, int n, int m) -> Tensor")
    source = random.Random(0)
    for call in (guess(schema, RandomDraw(source, 1)) for _ in range(2000)):
        factors = (elements_in(call), *call["repeats"], *call["size"], call["n"], call["m"])
        assert math.prod(max(factor, 1) for factor in factors) <= 1 << 22


@pytest.mark.thorough
def test_an_op_whose_sizes_are_powers_of_one_is_fuzzed_to_the_end(cli):
    Path("ops.py").write_text(
        "import torch\n"
        "@torch.library.custom_op('bounded::twice', mutates_args=())\n"
        "def twice(x: torch.Tensor) -> torch.Tensor:\n"
        "    if x.numel() > 1 << 19:\n"
        "        open('HUGE', 'w').close()\n"
        "    return x * 2\n"
    )
    x = {"dtype": "float32", "shape": [2, 4, 16], "values": [{"repeat": 1, "times": 128}]}
    Path("a.json").write_text(json.dumps({"op": "bounded.twice.default", "args": {"x": x}}))
    flags = ("--target", "torch", "--import", "ops.py", "--examples", "a.json", "--cases", 600)
    assert cli("fuzz", "bounded.twice", *flags, *SEEDED).code == 0
    assert not Path("HUGE").exists()
