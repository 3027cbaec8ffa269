"""A check, a kind and an executor from outside the engine give a shrunk finding with a repro."""

from pathlib import Path

import pytest

from opwitness.model.kinds import KINDS
from opwitness.oracles.checks.registry import CHECKS
from opwitness.oracles.loading import imports
from opwitness.oracles.targets.registry import TARGETS
from support import EXAMPLES, read_run, script_fails

HOME = EXAMPLES / "extending"
EXECUTOR = ("--import", HOME / "executor.py", "--target", "numpy")
CHECK = ("--import", HOME / "check.py")


@pytest.fixture(autouse=True)
def forget_extensions(monkeypatch):
    for registry in (KINDS, CHECKS, TARGETS):
        monkeypatch.setattr(registry, "by_name", dict(registry.by_name))
    yield
    imports.load_imports([])
    imports._loaded.clear()


def test_each_is_short():
    lengths = {file.name: len(file.read_text().splitlines()) for file in HOME.glob("*.py")}
    assert lengths.keys() == {"check.py", "executor.py", "kind.py"} and max(lengths.values()) < 60


def test_an_executor_that_could_write_no_repro_is_refused(cli):
    source = (HOME / "executor.py").read_text()
    Path("mine.py").write_text(source.replace("self.origin =", "self.unused ="))
    ran = cli("fuzz", "--cases", 1, "--import", "mine.py", "--target", "numpy")
    assert ran.code == 2 and "has no `origin`" in ran.err


@pytest.mark.thorough
def test_they_give_a_shrunk_finding_with_a_repro_that_a_corpus_can_record(cli):
    search = ("fuzz", "--cases", 600, "--seed", 1, "--jobs", 1)
    assert cli(*search, *EXECUTOR, "--out", "without").code == 0
    assert cli(*search, *EXECUTOR, *CHECK, "--out", "run").code == 1
    (finding,) = read_run("run")["findings"]
    assert (finding["path"], finding["kind"]) == ("kernel", "zero-sign")
    assert finding["shrunk"] and finding["elements"] == 1

    repro = Path("run", finding["repro"])
    assert script_fails(repro)
    repro.write_text(repro.read_text().replace("0 - array", "-array"))
    assert not script_fails(repro)

    assert cli("corpus", "add", "run", *EXECUTOR, *CHECK).code == 0
    assert cli("gate", "--strict", *EXECUTOR, *CHECK).code == 0
    del KINDS.by_name["zero-sign"]  # Whoever reads the run need not have the extension.
    assert "zero-sign" in cli("report", "run").out
