"""The defects of PyTorch's own that come with opwitness."""

import pytest

from opwitness.fuzz.corpus.pytorch_defects import all_defects
from opwitness.fuzz.ops.case_files import parse_case
from opwitness.fuzz.ops.registry import all_ops
from opwitness.oracles.confirmation import confirm
from support import BAG, read_run


@pytest.mark.thorough
def test_a_run_on_a_kernel_knows_them_and_a_run_on_pytorch_does_not(cli):
    flags = (BAG, "--cases", 150, "--seed", 1, "--no-history")
    assert cli("fuzz", *flags, "--out", "run").code == 0
    ids = {each.description.signature.id for each in all_defects()}
    known = [each for each in read_run("run")["findings"] if each["id"] in ids]
    assert known and all(each["status"] == "known" for each in known)
    assert cli("fuzz", *flags, "--target", "torch", "--out", "own").code == 1


@pytest.mark.thorough
def test_each_witness_still_fails(pytorch):
    passing = []
    for each in all_defects():
        case, signature = parse_case(each.case_file).case, each.description.signature
        # Whether a stray access crashes depends on the heap.
        if not signature.kind.is_unsteady and not confirm(
            pytorch, all_ops()[case.op].spec, case, signature.symptom, tries=2
        ):
            passing.append(signature.symptom)
    assert all_defects() and not passing, "run benchmarks/record_pytorch_defects.py anew"
