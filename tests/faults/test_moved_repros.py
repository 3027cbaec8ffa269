"""A repro works wherever its run and its project move, and says when it could not run."""

import re
import shutil
from pathlib import Path

import pytest
from stored_findings import found_in, run_issue, stored, without_opwitness

from c_projects import ADAPTER, NEGATE, compile_c
from opwitness.kernels_c.options import BuildOptions
from support import COULD_NOT_RUN, neg, script_fails, unary_target

pytestmark = pytest.mark.thorough

OVERFLOWS = NEGATE.replace("at < n", "at <= n")


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    (tmp_path / "first $place/src").mkdir(parents=True)
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "first $place")


def moved(home, tmp_path, monkeypatch):
    """Moves the whole project, and goes to a folder that has nothing of it."""
    assert not any(str(tmp_path) in each.read_text() for each in home.glob("repro.*"))
    project = Path.cwd().rename(tmp_path / "second place")
    monkeypatch.chdir(tmp_path / "empty")
    return project, project / home


def status_of(home, cwd=".", **variables):
    ran = without_opwitness(["python", home / "repro.py"], cwd, **variables)
    assert ("could not run" in ran.stderr) == (ran.returncode == COULD_NOT_RUN), ran.stderr
    return ran.returncode


def test_a_python_repro_finds_its_kernel_after_any_move(tmp_path, monkeypatch):
    target = unary_target("y = y + 1", path="src/k.py")
    finding, context = found_in(target, neg([1.0]))
    alone = stored(finding, context, "other").parents[1].rename(tmp_path / "artifact")
    (alone,) = alone.glob("findings/*")
    home = stored(finding, context)
    monkeypatch.chdir(tmp_path / "empty")
    assert script_fails(alone / "repro.py")  # The project is still where the run saw it.

    monkeypatch.chdir(context.started_in)
    project, home = moved(home, tmp_path, monkeypatch)
    assert status_of(home) == 1 and status_of(alone) == COULD_NOT_RUN
    monkeypatch.setenv("OPWITNESS_PROJECT", str(project))
    assert script_fails(alone / "repro.py")
    monkeypatch.delenv("OPWITNESS_PROJECT")
    monkeypatch.chdir(project)
    assert script_fails(alone / "repro.py")

    unary_target("import gone", path="src/k.py")
    assert status_of(home) == COULD_NOT_RUN
    unary_target("pass", path="src/k.py")
    assert not script_fails(home / "repro.py")


def test_a_death_is_the_defect_only_once_the_set_up_is_done():
    home = stored(*found_in(unary_target("os.abort()"), neg([1.0])))
    assert status_of(home) == 1
    Path("k.py").write_text("import os\nos.abort()")
    assert status_of(home) == COULD_NOT_RUN
    unary_target("pass")
    assert not script_fails(home / "repro.py")


def test_a_c_repro_needs_only_the_run_and_the_project(tmp_path, monkeypatch):
    Path("src/neg.h").write_text(OVERFLOWS)
    Path("k.c").write_text(f'#include "neg.h"\n{ADAPTER}')
    build = BuildOptions(include=(str(Path("src").resolve()),), defines=("PIN=48214821",))
    project, home = moved(stored(*found_in("c:k.c", neg([1.0]), build)), tmp_path, monkeypatch)
    assert status_of(home) == 1

    line = re.search(r"^ \* (.* && \./repro)$", (home / "repro.c").read_text(), re.MULTILINE)[1]
    for ran in (without_opwitness(["sh", "-c", line], home), run_issue(home, project, PIN="1")):
        assert ran.returncode == 1 and "heap-buffer-overflow" in ran.stderr
    assert "48214821" not in (home / "issue.md").read_text()
    assert run_issue(home, project).returncode == COULD_NOT_RUN
    assert "Set PIN as your build" in (home / "issue.md").read_text()

    (project / "src/neg.h").write_text(NEGATE)
    assert status_of(home) == run_issue(home, project, PIN="1").returncode == 0
    (project / "src/neg.h").write_text("not C")
    assert status_of(home) == without_opwitness(["sh", "-c", line], home).returncode == 125
    (project / "k.c").write_text("int no_kernel;")
    assert status_of(home) == COULD_NOT_RUN


def test_a_prebuilt_library_moves_with_its_project(tmp_path, monkeypatch):
    compile_c(ADAPTER + OVERFLOWS, "src/libk.so")
    project, home = moved(stored(*found_in("c:src/libk.so", neg([1.0]))), tmp_path, monkeypatch)
    assert status_of(home) == run_issue(home, project).returncode == 1
    compile_c(ADAPTER + NEGATE, project / "src/libk.so")
    assert status_of(home) == 0
    shutil.copy(project / "src/libk.c", project / "src/libk.so")
    assert status_of(home) == COULD_NOT_RUN
