"""The defects of PyTorch's own that come with opwitness."""

import pytest

from opwitness.fuzz.corpus.pytorch_defects import all_defects
from support import BAG, read_run


def test_a_run_on_a_kernel_knows_them_and_a_run_on_pytorch_does_not(cli):
    flags = (BAG, "--cases", 400, "--seed", 1, "--no-history")
    assert cli("fuzz", *flags, "--out", "run").code == 0
    ids = {each.description.signature.id for each in all_defects()}
    known = [each for each in read_run("run")["findings"] if each["id"] in ids]
    assert known and all(each["status"] == "known" for each in known)
    assert cli("fuzz", *flags, "--target", "torch", "--out", "own").code == 1
