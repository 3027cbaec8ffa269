"""The end of a run fits a screen, opens on the verdict, and has the worst defect first."""

import random
from pathlib import Path

import pytest
from msgspec.structs import replace

from opwitness.model.priority import LEVELS
from opwitness.model.run import Entry, Fixed, Run, StillOpen, WorstEntry
from opwitness.model.tally import Tally
from opwitness.reports.formats import run_end, terminal


def ending(capsys, run):
    run_end.print_run(terminal.console(), run, Path("run"), notes=False)
    return capsys.readouterr().out.splitlines()


def any_entry(source, number):
    is_own = source.random() < 0.7
    return Entry(
        *(
            f"{number:08}",
            f"aten.op{number}.default",
            "kernel",
            "value",
            "new",
            is_own,
            1,
            "c",
            "r",
        ),
        under_test=is_own,
        group=str(source.randrange(60)),
        priority=source.choice(LEVELS),
        diagnosis=("reads uint8 as signed",) * source.randrange(4),
        witness="x = 1\n" * source.randrange(40),
        worst=source.choice([None, WorstEntry("is 0.5; expected 1", "x = 2")]),
    )


@pytest.mark.parametrize("seed", range(30))
def test_any_run_ends_in_40_lines(capsys, seed):
    source = random.Random(seed)
    findings = [any_entry(source, n) for n in range(source.choice([1, 3, 8, 500]))]
    ops = {f"op{n}": Tally(9, source.randrange(9)) for n in range(source.choice([1, 4, 600]))}
    run = Run(target="t", seed=1, ops=ops, findings=findings, complete=True, unexamined=3)
    run.fixed = [Fixed("a", "op", "kernel", "value", "")] * source.choice([0, 50])
    run.still_open = [StillOpen("b", "op", "kernel", "value", "", "")] * source.choice([0, 50])
    run.allowed = run.fixed
    lines = ending(capsys, run)
    assert len(lines) <= 40
    assert lines[0].startswith("The kernels under test (t) ") and "run/report.html" in lines[-1]
    if levels := [each.priority for each in findings if each.under_test]:
        assert "failed" in lines[0]
        assert lines[2].endswith(f"{min(levels, key=LEVELS.index)} priority")


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({}, "passed: no defect in 1 op."),
        ({"complete": False}, "have no verdict: the run was interrupted."),
        ({"missing_shards": [(2, 2)]}, "have no verdict: some shards are missing."),
        ({"ops": {"a": Tally(5)}}, "have no verdict: nothing was compared."),
        ({"ops": {"a": Tally(5, 5, lost_chunks=1)}}, "have no verdict: some cases could not run."),
        ({"declined": ["a"]}, "failed: no legal call ran in 1 op."),
    ],
)
def test_only_a_whole_run_is_said_to_pass(capsys, changes, said):
    run = Run(target="t", seed=1, ops={"a": Tally(5, 5)}, findings=[], complete=True)
    assert ending(capsys, replace(run, **changes))[0] == f"The kernels under test (t) {said}"
