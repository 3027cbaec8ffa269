"""Fake kernels that are wrong only in aliasing, in their bounds, or at other sizes."""

import subprocess

import pytest

from opwitness.model.case import Case
from support import COMMAND, bag, case, read_run, script_fails, symptoms, tensor

OVERRIDES = """\
import torch
from torch._subclasses import fake_impls

aten = torch.ops.aten


def forgets_the_view(mode, op, x):
    with mode:
        return x.new_empty_strided(x.shape, x.stride())


def bakes_in_the_sizes(mode, op, x, *args, **options):
    with mode:
        return x.new_empty([size if isinstance(size, int) else size.node.hint for size in x.shape])


def bounds_too_tightly(mode, op, x, mask):
    if mode.shape_env is None:
        raise fake_impls.DynamicOutputShapeException(op)
    size = mode.shape_env.create_unbacked_symint()
    torch.fx.experimental.symbolic_shapes.constrain_range(size, min=0, max=2)
    with mode:
        return x.new_empty(size)


for op, fake in {
    aten.alias.default: forgets_the_view,
    aten.fill.Tensor: bakes_in_the_sizes,
    aten.masked_select.default: bounds_too_tightly,
}.items():
    fake_impls.op_implementations_dict[op] = fake
    torch._decomp.meta_table.setdefault(op, None)
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fakes")
    (folder / "fakes.py").write_text(OVERRIDES)
    ops = ["aten.alias.default", "aten.fill.Tensor", "aten.masked_select.default"]
    flags = ["--target", "torch", "--import", "fakes.py", "--cases", "1500", "--seed", "1"]
    subprocess.run(
        [*COMMAND, "fuzz", *ops, *flags, "--out", "run"], cwd=folder, capture_output=True
    )
    return folder


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("op", "kind", "words"),
    [
        ("aten.alias.default", "stride", "is a new tensor; eager's is a view of self"),
        ("aten.fill.Tensor", "shape", "symbolic sizes"),
        (
            "aten.masked_select.default",
            "shape",
            "has shape [0 to 2], where a size depends on the data",
        ),
    ],
)
def test_the_defect_is_found_and_its_repro_follows_the_fake_kernel(run, op, kind, words):
    findings = read_run(run / "run")["findings"]
    (finding,) = [f for f in findings if (f["op"], f["path"], f["kind"]) == (op, "fake", kind)]
    assert words in finding["detail"] + finding["trigger"]
    (run / "fakes.py").write_text(OVERRIDES)
    assert script_fails(run / "run" / finding["repro"])
    (run / "fakes.py").write_text("")
    assert not script_fails(run / "run" / finding["repro"])


def test_a_trace_says_nothing_of_a_call_that_its_guards_exclude(pytorch):
    traced = case("aten.squeeze.dim", self=tensor([[1, 2], [3, 4]]), dim=0).calls[0]
    excluded = traced | {"self": tensor([[1, 2]])}
    sequence = Case("aten.squeeze.dim", (traced, excluded)).with_plan(inference="symbolic")
    assert symptoms(pytorch, sequence) == set()


def test_the_meta_device_is_judged_only_on_request(pytorch):
    assert symptoms(pytorch, bag()) == set()
    assert symptoms(pytorch, bag().with_plan(inference="meta")) == {("fake", "shape")}
