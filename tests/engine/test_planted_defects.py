"""Each selftest defect has a witness in the corpus, which fails the gate under that defect."""

import dataclasses
import subprocess

import pytest

from opwitness.fuzz.engine import gate
from opwitness.fuzz.ops.case_files import read_case
from opwitness.fuzz.ops.registry import all_ops
from opwitness.fuzz.selftest.defects import DEFECTS
from opwitness.fuzz.selftest.planting import planted
from opwitness.fuzz.triage.witness import findings_in
from opwitness.reports.repro.native import native_program
from support import CORPUS

DIAGNOSES = {
    "05": "accumulates in float16",
    "07": "ignores the strides of weight",
    "16": "reads the bytes of weight_zero_points as float16",
    "21": "uses the OCP format where FNUZ is meant",
    "22": "reads the bytes of running_mean and running_var as float16",
}
# One of each kind of check that a C repro can make.
COMPILED = ("02", "06", "09", "10", "13", "20", "21")
QUICK = ("07",)


def c_repro_fails(finding, origin, folder):
    (command,) = origin.steps[finding.case.op]
    (folder / "repro.c").write_text(native_program(finding, origin, origin.TEMPLATE)[0])
    subprocess.run([*command, "-std=c11", "-Werror", "-o", "a"], cwd=folder, check=True)
    return subprocess.run([folder / "a"], capture_output=True).returncode != 0


@pytest.mark.parametrize(
    "defect",
    [
        pytest.param(each, marks=() if each.name[:2] in QUICK else pytest.mark.thorough)
        for each in DEFECTS
    ],
    ids=lambda defect: defect.name,
)
def test_the_gate_fails_under_the_edit(defect, bundled, monkeypatch, tmp_path):
    path = CORPUS / "selftest" / f"{defect.name}.json"
    stored, number = read_case(path), defect.name[:2]
    assert gate.check_case(bundled, path, stored).status in ("passed", "known")

    with planted(defect) as (runner, op):
        monkeypatch.setitem(all_ops(), op.name, op)
        failures = gate.check_case(runner, path, stored).failures
        assert (defect.path, defect.kind) in {(p.symptom.path, p.symptom.kind) for p in failures}

        findings = findings_in(runner, op, stored.case)[1]
        finding = next(
            each
            for each in findings
            if each.blocking and each.signature.symptom.kind == defect.kind
        )
        assert finding.case.elements == stored.case.elements
        assert finding.diagnosis == tuple(filter(None, [DIAGNOSES.get(number)]))
        if number in COMPILED:
            assert c_repro_fails(finding, runner.target.executor.origin, tmp_path)
    if number in COMPILED:
        with planted(dataclasses.replace(defect, edits={})) as (runner, _):
            assert not c_repro_fails(finding, runner.target.executor.origin, tmp_path)
