"""`issue.md` is short and holds nothing private, and its repro follows the defect."""

import random

import pytest
import torch
from msgspec.structs import replace
from stored_findings import checked_issue, found_in, run_issue, stored

from opwitness.fuzz.ops.case_files import read_case
from opwitness.model.finding import Worst
from opwitness.model.problem import Assertion
from opwitness.reports.repro.line_wrapping import with_statements_joined, wrapped_source
from support import CORPUS, case, neg, tensor, unary_target


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def off_by_one(tmp_path_factory):
    target = unary_target("y = y + 1", path=tmp_path_factory.mktemp("kernel") / "k.py")
    return found_in(target, neg([1.0]))


def expecting(finding, expected):
    assertion = replace(finding.problem.assertion, expected=expected)
    return replace(finding, problem=replace(finding.problem, assertion=assertion))


def run_here(home):
    """Runs a Python repro in this process, which spares an import of torch."""
    variables = {}
    exec(checked_issue(home)[1], variables)
    return variables


def test_it_states_the_defect_and_its_repro_follows_the_kernel(monkeypatch):
    monkeypatch.syspath_prepend(".")  # So that the repro's own change to `sys.path` is undone.
    finding, context = found_in(unary_target("y = y + 1"), neg([1.0]))
    worst = Worst(
        neg([0.0] * 4096), replace(finding.problem, detail="it is far off", furthest=None)
    )
    home = stored(replace(finding, worst=worst, diagnosis=("adds one",)), context)
    text = (home / "issue.md").read_text()
    assert text.startswith("# ") and "`aten.neg.default`" in text and torch.__version__ in text
    for fact in ("**Expected:** -0.0", "**Got:** output 0 at [0] is 1.0.", "It adds one."):
        assert fact in text
    assert "it is far off (with self as float32[4096])." in text
    with pytest.raises(AssertionError):
        run_here(home)
    unary_target("pass")
    assert run_here(home)["got"].item() == 0


@pytest.mark.parametrize(
    ("count", "form"), [(60, "torch.tensor("), (560, "zlib"), (9000, "attached")]
)
def test_a_large_witness_is_wrapped_then_packed_then_attached(off_by_one, monkeypatch, count, form):
    finding, context = off_by_one
    values = tensor([0.0, *(random.Random(at).random() for at in range(count))])
    finding = replace(finding, case=case(finding.case.op, self=values))
    home = stored(expecting(finding, 1.0), context).resolve()
    assert form in (home / "issue.md").read_text()
    if form == "attached":
        assert checked_issue(home) == ("sh", "python repro.py")
        return
    monkeypatch.chdir(context.project.root)
    monkeypatch.syspath_prepend(".")
    assert run_here(home)["x"].numpy().tobytes() == values.data


def test_a_kernels_message_stays_text_and_loses_its_paths(off_by_one):
    finding, context = off_by_one
    said = f"<b>@all ![a](b) ``` in {context.project.root}/k.py\n# " + "- long " * 500
    problem = replace(finding.problem, detail=said, assertion=Assertion("rejects-valid"))
    home = stored(replace(finding, problem=problem), context)
    checked_issue(home)
    text = (home / "issue.md").read_text()
    assert r"\<b>\@all ![a]\(b) \`\`\` in PATH_TO/k.py" in text and "\n  - " not in text


def test_wrapping_breaks_no_string_and_no_statement():
    source = 'a, b = "x, (y", ["u, v", 1, 2]  # c, (d, e\ns = """\n(1, 2, 3)\n"""'
    before, after = {}, {}
    exec(source, {}, before)
    exec(wrapped := wrapped_source(source, 5), {}, after)
    assert before == after and wrapped.count("\n") == source.count("\n") + 2


def test_joining_leaves_conditions_and_comments_on_their_own_lines():
    source = "  a;\n  b;\n  if (c) d;\n  e;  // f;\n  g;"
    assert with_statements_joined(source, 80) == source.replace("a;\n ", "a;")


@pytest.mark.thorough
@pytest.mark.parametrize("size", [5, 3], ids=["wrong", "right"])
def test_a_trace_is_judged_at_the_sizes_of_its_last_call(off_by_one, size):
    finding, context = off_by_one
    symptom = replace(finding.signature.symptom, path="fake", kind="shape")
    assertion = Assertion("shape", expected=[(size,)], output=0, is_traced=True)
    calls = case(finding.case.op, *({"self": tensor([0.0] * n)} for n in (5, 3)))
    traced = replace(
        finding,
        signature=replace(finding.signature, symptom=symptom),
        problem=replace(finding.problem, symptom=symptom, assertion=assertion, call=1),
        case=calls.with_plan(inference="symbolic"),
    )
    home = stored(traced, context)
    if size == 5:
        with pytest.raises(AssertionError, match=r"VR\[3, 3\]"):
            run_here(home)
    else:
        assert "ShapeEnv" in run_here(home)


@pytest.mark.extras
@pytest.mark.parametrize(
    ("target", "name", "said"),
    [
        ("executorch", "remainder-Tensor--kernel-value", "got "),
        ("executorch", "div-Scalar_mode--kernel-value", "got "),  # It takes a string.
        ("torch-mlir", "roll--kernel-value", "Scalars are not"),
    ],
)
def test_a_systems_repro_sees_the_very_value_that_the_fuzzer_did(target, name, said):
    finding, context = found_in(target, read_case(CORPUS / target / f"{name}.json").case)
    ran = run_issue(stored(finding, context))
    assert ran.returncode == 1 and said in ran.stdout + ran.stderr
    as_it_is = replace(finding.problem.assertion, got=None, expected=finding.problem.assertion.got)
    fixed = replace(finding, problem=replace(finding.problem, assertion=as_it_is))
    assert run_issue(stored(fixed, context, "fixed")).returncode == 0


@pytest.mark.extras
def test_a_stray_read_in_executorch_touches_a_guard_page():
    path = CORPUS / "executorch/fft_c2r--kernel-memory.json"  # Its input is complex, too.
    ran = run_issue(stored(*found_in("executorch", read_case(path).case)))
    assert ran.returncode in (139, -11), ran.stderr  # SIGSEGV, through a shell or not.
