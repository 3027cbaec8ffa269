"""What a report says is true: of the matrix, of gaps, and of what is fixed."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

from opwitness.fuzz.engine.illegal_inputs import illegal_inputs
from opwitness.fuzz.engine.revisit import revisit
from opwitness.kernels_c.build import BUNDLED
from opwitness.model import run as runs
from opwitness.model.dtypes import FLOAT8S, FLOATS
from opwitness.model.extent import Extent
from opwitness.model.finding import Finding
from opwitness.model.origin import COrigin
from opwitness.model.problem import Assertion, Problem, Symptom
from opwitness.model.signature import Signature
from opwitness.model.tally import Support, Tally
from opwitness.reports import words
from opwitness.reports.evidence import evidence_for
from opwitness.reports.formats import markdown
from opwitness.reports.formats.support_matrix import matrix
from opwitness.reports.store.merge import merge_runs
from support import all_ops, bag, neg, read_run, tensor, unary_target

RELEASED = Path(__file__).parents[1] / "released"
NEG = "aten.neg.default"
IN_HALF = "if x.dtype == torch.half: y = y + 1"
IN_C = COrigin({}, {}, {}, is_guarded=False)
FLAGS = ["--seed", 1, "--jobs", 1, "--no-history"]


def entry(key="a", dtype="float32", **fields):
    made = runs.Entry(key, NEG, "kernel", "value", "new", True, 1, "case.json", None)
    return replace(made, features={"self.dtype": dtype, "self.rank": "1"}, **fields)


def run_with(*findings, token="", illegal=()):
    works = {f"{dtype} contiguous": Support(works=9) for dtype in FLOATS}
    tally = Tally(support=works, illegal=illegal)
    return runs.Run(target="t", seed=0, ops={NEG: tally}, findings=list(findings), token=token)


def states(run, *dtypes):
    return [matrix(run)[NEG][f"{dtype} contiguous"].state for dtype in dtypes]


def test_no_cell_is_green_under_a_finding():
    run = run_with(
        entry("a", "float16", routes=({"self.dtype": ("float16", "bfloat16")},)),
        entry("b", "float32", kind="accepts-invalid", rule="self-rank"),
        entry("c", "float64", path="fake", under_test=False),
    )
    assert states(run, *FLOATS) == ["flagged", "flagged", "wrong", "wrong"]


def test_a_finding_marks_every_dtype_in_which_it_was_seen():
    run = run_with(entry(extent=Extent(({},), {"self": ("float32", "float16", "int8")})))
    assert states(run, "float16", "int8", "float64") == ["wrong", "wrong", "works"]


@pytest.mark.parametrize("key", ["a", "b"])
def test_a_merge_keeps_the_cell_of_a_witness_that_it_drops(key):
    first, second = run_with(entry(), token="1"), run_with(entry(key, "float64"), token="2")
    merged = merge_runs({Path("1"): first, Path("2"): second})
    assert len(merged.findings) == 1
    assert states(merged, "float32", "float64", "float16") == ["wrong", "wrong", "works"]


def test_a_legal_call_outweighs_a_claim_that_its_dtype_is_illegal():
    run = run_with(illegal=("bool", "float32"))
    assert states(run, "bool", "int8") == ["illegal", "untried"]
    assert matrix(run)[NEG]["float32 strided"].state == "untried"


@pytest.mark.parametrize(
    ("op", "illegal", "legal"),
    [
        ("aten.bitwise_and.Tensor", FLOATS, ["bool", "int8", "channels-last", "strided"]),
        ("aten.mm.default", ["bool", "channels-last"], ["int8", "complex64", "strided"]),
        ("aten.remainder.Tensor", ["complex64", *FLOAT8S], ["uint8", "int16"]),
        ("aten.add_.Scalar", FLOAT8S, ["bool", "int8"]),
        ("aten.zeros.default", ["channels-last", "strided"], ["bool", *FLOAT8S]),
        ("aten.permute_copy.default", [], ["channels-last", *FLOAT8S]),
    ],
)
def test_only_what_an_op_cannot_take_is_illegal(pytorch, op, illegal, legal):
    found = set(illegal_inputs(pytorch, all_ops()[op]))
    assert found >= set(illegal) and found.isdisjoint(legal)


@pytest.mark.parametrize(
    ("status", "history", "marks"),
    [
        ("new", None, "new"),
        ("new", "known", "seen before"),
        ("new", "regressed", "regressed"),
        ("known", "new", "known"),
        ("known", "known", "known"),
    ],
)
def test_a_finding_has_one_state(status, history, marks):
    assert words.marks(entry(status=status, history=history)) == marks


def test_a_title_does_not_call_legal_what_breaks_a_rule():
    refusal = entry(path="fake", kind="rejects-valid", trigger="needs a call that breaks `rank`")
    expected = f"Fake {NEG} wrongly refuses a call, given a call that breaks rank."
    assert words.title(refusal) == expected


def test_markdown_is_readable_as_text(cli):
    shutil.copytree(RELEASED / "run", "run")
    run = read_run("run")
    first = run["findings"][0]
    first |= {"op": "aten._a_b.default", "trigger": "needs x_y and a call that breaks `self-rank`"}
    first |= {"priority": "high", "priority_reason": "it is silent", "issue": "findings/issue.md"}
    first["worst"] = {"detail": "is 0.5", "witness": "self = float32[4096]", "error": {}}
    Path("run/run.json").write_text(json.dumps(run))
    text = cli("report", "run").out
    heading = "### The `aten._a_b.default` kernel gives a wrong value, given x_y and a call"
    assert f"{heading} that breaks `self-rank`.\n\n**High priority**: it is silent." in text
    assert "2026-12-29 11:23 UTC: 3 new, 0 regressed, 0 fixed." in text and "&#" not in text
    assert "is 0.5\nself = float32[4096]" in text and "[issue.md](run/findings/issue.md)" in text
    assert f"| `{NEG}` | contiguous | **WRONG** | ok | ? |" in text
    assert markdown.text("<b> _a_ [x](y) a|b") == r"&lt;b&gt; \_a\_ \[x\](y) a\|b"


@pytest.mark.parametrize(
    ("flags", "start"),
    [(["x.HTML"], "<!doctype"), (["x.json"], "{"), (["x.html", "--format", "markdown"], "# ")],
)
def test_the_suffix_of_out_chooses_the_format(cli, flags, start):
    assert cli("report", RELEASED / "run", "--out", *flags).code == 0
    assert Path(flags[0]).read_text().startswith(start)


@pytest.mark.parametrize(
    ("dtype", "stride", "path", "origin", "gap"),
    [
        ("float16", 2, "kernel", None, "NaN"),
        ("int32", 2, "kernel", None, "0"),
        ("float32", 2**32, "kernel", None, "0"),
        ("int32", 2, "kernel", IN_C, str(0x6D6D6D6D)),
        ("float16", 2, "kernel", IN_C, "5556"),
        ("float16", 2, "eager", IN_C, "NaN"),
    ],
)
def test_the_memory_picture_says_what_gaps_hold(dtype, stride, path, origin, gap):
    symptom, witness = Symptom(NEG, path, "value"), neg([1, 2], dtype, strides=(stride,))
    signature = Signature(symptom, ({"self.layout": ("sliced",)},))
    problem = Problem(symptom, "", Assertion("value"))
    finding = Finding(signature, witness, all_ops()[NEG].schema, problem, "", {})
    assert [view.gap for view in evidence_for(finding, origin).memory] == [gap]


def test_the_c_harness_fills_gaps_with_the_byte_that_reports_state():
    harness = (BUNDLED.parent / "include/opwitness_harness.h").read_text()
    assert f"#define OW_GAP_BYTE 0x{COrigin.GAP_BYTE:X}\n" in harness


def compared(cli, *flags):
    result = cli("report", "later", "--baseline", "earlier", "--format", "json", *flags)
    assert result.code == 0
    run = json.loads(result.out)
    return "fixed" if run["fixed"] else run["still_open"][0]["reason"]


def edit_run(folder, **fields):
    Path(folder, "run.json").write_text(json.dumps(read_run(folder) | fields))


@pytest.mark.thorough
def test_a_baselines_finding_is_fixed_only_if_its_witness_passes(cli):
    target = unary_target(IN_HALF)
    assert cli("fuzz", "--target", target, "--cases", 600, *FLAGS, "--out", "earlier").code == 1
    assert cli("fuzz", "--target", target, "--cases", 1, *FLAGS, "--out", "later").code == 0
    assert compared(cli) == "its witness still fails"
    assert (
        "failed: 1 earlier defect still open" in cli("report", "later", "--baseline", "earlier").out
    )
    assert re.search(
        r"\| contiguous \| \S+ \| \S+ \| \*\*!\*\* \|",
        cli("report", "later", "--baseline", "earlier").out,
    )
    unary_target("if x.dtype == torch.half: raise NotImplementedError")
    assert compared(cli).startswith("now unsupported")
    unary_target("if x.dtype == torch.half: os.abort()")
    assert compared(cli) == "its witness now fails in another way (crash)"
    Path("k.py").write_text("import no_such_module")
    assert "the target did not load" in compared(cli)
    unary_target("")
    assert compared(cli) == "fixed"

    shutil.copy("k.py", "later/brought.py")
    edit_run("later", target="python:later/brought.py")
    assert "not your own code" in compared(cli)
    assert compared(cli, "--target", target) == "fixed"
    result = cli("report", "later", "--baseline", "earlier")
    assert "warning: the baseline is a run on python:k.py" in result.err
    assert "That is a run on another target." in result.out

    edit_run("later", target=target, versions={"torch": "1.0"})
    assert "the later run had torch 1.0" in compared(cli)
    shutil.rmtree("earlier/findings")
    assert compared(cli).endswith("its case file is missing")


def test_a_defect_of_pytorchs_can_be_fixed_under_a_kernel(bundled):
    op = all_ops()[bag().op].spec
    symptom = Symptom(op.schema.op, "fake", "dtype")
    assert revisit(bundled, op, bag(offsets=tensor([0], "int32")), symptom, 1).state == "fails"
    assert revisit(bundled, op, bag(), symptom, 1).state == "passes"


def test_a_comparison_with_nothing_to_replay_loads_no_torch():
    program = (
        "import sys; from opwitness.cli.main import run\n"
        "sys.exit(run(['report', 'run', '--baseline', 'run']) or 'torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], cwd=RELEASED, check=True, capture_output=True)
