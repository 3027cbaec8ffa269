"""A Python repro fails while its defect is there, and passes once it is fixed."""

import builtins
import json
import keyword
import multiprocessing
import symtable
import sys
from pathlib import Path

import click
import pytest

from opwitness.cli import session
from opwitness.cli.cases import replay
from opwitness.fuzz.ops.case_files import parse_case
from opwitness.fuzz.ops.registry import all_ops
from opwitness.fuzz.triage.witness import findings_in
from opwitness.reports.repro.python_literals import Literals
from support import read_run, save_repro, script_fails

SEEDED = ("--seed", "1", "--jobs", "1", "--out", "run")
NAMES = ("map", "map_", "tuple", "sys", "widen", "dispatcher", "x_0")
NAMED = f"""\
import os, torch
torch.library.define("mine::pool", "(Tensor {", Tensor ".join(NAMES)}, Tensor[] x) -> Tensor")
torch.library.impl("mine::pool", "CPU", lambda first, *rest: first.clone())
torch.library.register_fake("mine::pool")(
    lambda first, *rest: first.clone() if os.environ.get("FIXED") else first.double()
)
"""
# Each path caches the first dtype that it sees.
CACHING = """\
import os, torch
seen = []
def neg(x):
    torch._check(x.ndim > 0)
    seen.append(x.dtype)
    return (-x).to(x.dtype if os.environ.get("FIXED") else seen[0])
"""
AS_FAKE = """
torch.library.define("mine::neg", "(Tensor self) -> Tensor")
torch.library.impl("mine::neg", "CPU", lambda x: -x)
torch.library.register_fake("mine::neg", neg)
"""


def given(values, dtype="float32"):
    return {"dtype": dtype, "shape": [len(values)], "values": values}


def repro_of(stored, target, *imports):
    """Judges a case in a fork, since what it loads stays loaded."""

    def write():
        with click.Context(replay), session.options_for(target, imports, None).open() as runner:
            case = parse_case(json.dumps(stored)).case
            _, (finding,) = findings_in(runner, all_ops()[case.op], case)
            setting = session.repro_context(runner, imports)
        save_repro(finding, setting)

    process = multiprocessing.get_context("fork").Process(target=write)
    process.start()
    process.join()
    return Path("repro.py")


def follows_the_defect(repro, monkeypatch):
    fails = script_fails(repro)
    monkeypatch.setenv("FIXED", "1")
    return fails and not script_fails(repro)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.thorough
def test_no_argument_hides_a_name_that_the_script_uses(monkeypatch):
    Path("ops.py").write_text(NAMED)
    args = dict.fromkeys(NAMES, given([1.0])) | {"x": [given([2.0])]}
    stored = {"op": "mine.pool.default", "args": args}
    repro = repro_of(stored, "torch", "ops.py")
    assert follows_the_defect(repro, monkeypatch)
    name_of = Literals(all_ops()["aten.neg.default"].schema).name
    variables = {name_of(label) for label in (*NAMES, "x[0]")}
    assert len(variables) == len(NAMES) + 1
    others = set(symtable.symtable(repro.read_text(), "", "exec").get_identifiers()) - variables
    assert all(name_of(name) != name for name in (*others, *dir(builtins), *keyword.kwlist))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("setting", "value"),
    [("set_default_dtype(torch.bfloat16)", 1.0), ("set_flush_denormal(True)", 1e-39)],
)
def test_what_a_target_sets_as_it_loads_leaves_the_inputs_alone(monkeypatch, setting, value):
    Path("k.py").write_text(
        f"import os, torch\ntorch.{setting}\n"
        "def neg(x):\n"
        "    if x.dtype != torch.float32:\n"
        "        return -x\n"
        "    bits = x.view(torch.int32)\n"
        "    is_right = os.environ.get('FIXED') or not bits.any()\n"
        "    return (bits ^ -2**31).view(x.dtype) if is_right else torch.ones_like(x)\n"
        "KERNELS = {'aten.neg': neg}\n"
    )
    stored = {"op": "aten.neg.default", "args": {"self": given([value])}}
    assert follows_the_defect(repro_of(stored, "python:k.py"), monkeypatch)


@pytest.mark.thorough
def test_a_repro_imports_the_targets_neighbour_and_not_an_installed_copy(cli, monkeypatch):
    Path("k.py").write_text("import neg_library\nKERNELS = {'aten.neg': neg_library.neg}")
    Path("neg_library.py").write_text("neg = lambda x: x.clone()")
    assert cli("fuzz", "--target", "python:k.py", "--cases", 40, *SEEDED).code == 1
    Path("installed").mkdir()
    Path("installed/neg_library.py").write_text("neg = lambda x: -x")
    monkeypatch.delitem(sys.modules, "neg_library", raising=False)
    monkeypatch.syspath_prepend("installed")
    findings = [each for each in read_run("run")["findings"] if each["kind"] == "value"]
    assert script_fails(Path("run", findings[0]["repro"]))
    Path("neg_library.py").write_text("neg = lambda x: x.neg()")
    assert not script_fails(Path("run", findings[0]["repro"]))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("op", "ending", "target"),
    [
        ("aten.neg.default", "KERNELS = {'aten.neg': neg}", ("python:k.py",)),
        ("mine.neg.default", AS_FAKE, ("torch", "k.py")),
    ],
    ids=["kernel", "fake"],
)
def test_calls_that_share_only_a_process_are_all_made(monkeypatch, op, ending, target):
    Path("k.py").write_text(CACHING + ending)
    refused = {"dtype": "int8", "shape": [], "values": [1]}
    calls = [{"self": each} for each in (refused, given([1], "int32"), given([0.5, 2.0]))]
    stored = {"op": op, "calls": calls, "plan": {"separate": True}}
    repro = repro_of(stored, *target)
    assert "stateful" in repro.read_text() and follows_the_defect(repro, monkeypatch)
