"""Kinds and executors from outside the engine get repros, and a broken repro is no reproduction."""

import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from opwitness.cli.session import repro_context
from opwitness.fuzz.ops.registry import all_ops
from opwitness.fuzz.triage.witness import findings_in
from opwitness.model.kinds import KINDS
from opwitness.model.kinds.base import Kind
from opwitness.model.origin import LoweredOrigin, ScriptOrigin
from opwitness.model.problem import Assertion
from opwitness.oracles.startup import open_runner
from opwitness.reports.repro.common import ReproContext
from support import case, neg, save_repro, script_fails, tensor, unary_target

NEGATE = """\
#include "opwitness_elements.h"
static OwStatus negate(OwCall *call) {
  ow_store(&call->outputs[0].tensor, 0, 42.5);
  return OW_OK;
}
OW_KERNEL_FOR("aten.neg.default", negate, "float32 contiguous static legal")
"""
RANK = Kind("rank", assertion="assert got.ndim == {{ assertion.expected }}, got")


def wrong_value(target, failing=None):
    failing = failing or neg([1.0])
    with open_runner(target, (), None) as runner:
        _, (finding,) = findings_in(runner, all_ops()[failing.op], failing)
        return finding, repro_context(runner, ())


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return wrong_value(unary_target("y = y + 1", path=tmp_path_factory.mktemp("kernel") / "k.py"))


@pytest.fixture(autouse=True)
def with_an_outside_kind(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(KINDS.by_name, RANK.name, RANK)


def of_kind_rank(finding, expected, path="kernel", is_traced=False):
    symptom = replace(finding.signature.symptom, kind=RANK.name, path=path)
    assertion = Assertion(RANK.name, expected=expected, output=0, is_traced=is_traced)
    return replace(
        finding,
        signature=replace(finding.signature, symptom=symptom),
        problem=replace(finding.problem, symptom=symptom, assertion=assertion),
    )


@pytest.mark.parametrize(
    ("path", "inference", "origin"),
    [
        ("kernel", None, None),
        ("kernel", None, ScriptOrigin("kernel = torch.neg")),
        ("eager", None, None),
        ("decomposition", None, None),
        ("fake", None, None),
        ("fake", "meta", None),
        pytest.param("fake", "symbolic", None, marks=pytest.mark.thorough),
        pytest.param(
            "kernel",
            None,
            LoweredOrigin("torch_compile.driver", {"backend": "eager"}, (), ()),
            marks=pytest.mark.thorough,
        ),
    ],
)
def test_an_outside_kind_asserts_on_every_python_path(found, path, inference, origin):
    finding, context = found
    finding = replace(finding, case=finding.case.with_plan(inference=inference))
    context = ReproContext(context.environment, origin or context.origin)
    for rank, fails in ((2, True), (1, False)):
        repro = save_repro(of_kind_rank(finding, rank, path, inference == "symbolic"), context)
        assert script_fails(repro) == fails


@pytest.mark.thorough
def test_a_c_repro_of_an_outside_kind_prints_the_output_and_says_so():
    Path("neg.c").write_text(NEGATE)
    finding, context = wrong_value("c:neg.c")
    repro = save_repro(of_kind_rank(finding, 2), context)
    assert "does not assert" in Path(repro).read_text()
    assert subprocess.check_output([sys.executable, repro], text=True) == "42.5\n"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("op", "args", "literal"),
    [
        ("aten.cat.default", {"tensors": (tensor([0.0]),)}, "OW_LIST(1, OW_TENSOR(tensors_0))"),
        ("aten.gelu.default", {"self": tensor([0.0])}, 'OW_STRING("none")'),
        ("aten.leaky_relu.default", {"self": tensor([0.0])}, "OW_REAL(0.01)"),
    ],
)
def test_a_c_repro_passes_lists_strings_and_reals(op, args, literal):
    source = NEGATE.replace("aten.neg.default", op)
    Path("k.c").write_text(source)
    repro = save_repro(*wrong_value("c:k.c", case(op, **args)))
    assert literal in Path(repro).read_text() and script_fails(repro)
    Path("k.c").write_text(source.replace("42.5", "0.0"))
    assert not script_fails(repro)


@pytest.mark.parametrize(("shift", "fails"), [(1, True), (0, False)])
def test_an_executors_own_setup_is_called_and_keeps_its_names(found, shift, fails):
    finding, context = found
    setup = f"self = {shift}  # {{{{ text }}}}\ndef kernel(x):\n    return self - x\n"
    repro = save_repro(finding, ReproContext(context.environment, ScriptOrigin(setup)))
    assert setup in Path(repro).read_text() and script_fails(repro) == fails


@pytest.mark.parametrize(
    "setup",
    [
        "kernel = lambda: 0",
        "def kernel(x): assert False",
        "import os\nkernel = lambda x: os._exit(3)",
        "def kernel(",
    ],
)
def test_an_accident_does_not_count_as_reproducing(found, setup):
    finding, context = found
    repro = save_repro(finding, ReproContext(context.environment, ScriptOrigin(setup)))
    with pytest.raises(AssertionError, match="the repro is broken"):
        script_fails(repro)
