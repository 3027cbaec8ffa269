"""Errors name their cause, and no file's name or key can start a line of its own."""

import json
import re
import resource
import subprocess
import sys
from pathlib import Path

import pytest

from opwitness.system.files import write_atomically
from support import COMMAND, neg, save, unary_target

FORGED = "x\n::error::forged"


def assert_no_forged_line(result):
    printed = result.out + result.err
    assert "error::forged" in printed, printed
    assert not re.search(r"^\s*::", printed.replace("\r", "\n"), re.MULTILINE), printed


@pytest.mark.parametrize("command", ["replay", "shrink", "gate", "corpus list", "corpus add"])
@pytest.mark.parametrize("name", ["case", FORGED, "::error::forged"])
@pytest.mark.thorough
def test_an_unreadable_case_starts_no_line(cli, command, name):
    Path("corpus").mkdir()
    file = Path("corpus", f"{name}.json")
    file.write_text(json.dumps({"format": 1, "op": "aten.neg.default", "args": {}, FORGED: 1}))
    named = [] if command in ("gate", "corpus list") else [file]
    assert_no_forged_line(cli(*command.split(), *named))


@pytest.mark.parametrize(
    "arguments",
    [
        ("doctor", FORGED),
        ("ops", f"--{FORGED}"),
        ("report", FORGED),
        ("history", FORGED),
        ("ops", "--target", f"python:{FORGED}.py"),
        ("init", "--dir", FORGED),
    ],
    ids=lambda arguments: arguments[0],
)
def test_an_argument_starts_no_line(cli, arguments):
    assert_no_forged_line(cli(*arguments))


def test_a_key_of_the_configuration_starts_no_line(cli):
    Path("opwitness.toml").write_text(f"{json.dumps(FORGED)} = 1")
    assert_no_forged_line(cli("ops"))


def test_a_compilers_message_keeps_its_lines_and_starts_no_command(cli):
    Path(f"{FORGED}.c").write_text("#error broken\n")
    result = cli("ops", "--target", f"c:{FORGED}.c")
    assert_no_forged_line(result)
    assert re.search(r"^ +1 \| #error broken$", result.err, re.MULTILINE)


@pytest.mark.thorough
def test_commands_that_succeed_start_no_line_with_a_name(cli):
    target = ("--target", unary_target("return x", path=f"{FORGED}.py"))
    save(Path(FORGED, f"{FORGED}.json"), neg([1.0]))
    fuzz = ("fuzz", "--cases", 20, "--jobs", 1, "--no-history", "--corpus", f"no{FORGED}")
    for command in (
        (*fuzz, "--out", f"run{FORGED}", *target),
        ("replay", FORGED, *target),
        ("gate", FORGED, *target),
        ("corpus", "add", f"run{FORGED}", "--corpus", FORGED, *target),
        ("corpus", "list", "--corpus", FORGED),
    ):
        assert_no_forged_line(cli(*command))


def test_a_failed_write_names_the_file_and_leaves_nothing(tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, before[1]))
    try:
        with pytest.raises(OSError) as failure:
            write_atomically(tmp_path / "run.json", "x" * 100)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert failure.value.filename == str(tmp_path / "run.json")
    assert not list(tmp_path.iterdir())


def test_a_full_disk_names_the_path(cli):
    save(Path("corpus/neg.json"), neg([1.0]))
    result = cli("gate", "--target", "torch", "--jobs", 1, "--junit", "/dev/full")
    assert (result.code, result.err) == (2, "error: /dev/full: No space left on device\n")


def test_a_full_standard_output_is_named_once():
    with Path("/dev/full").open("w") as full:
        result = subprocess.run([*COMMAND, "--help"], stdout=full, stderr=subprocess.PIPE)
    assert result.returncode == 2
    assert result.stderr == b"error: standard output: No space left on device\n"


def test_no_custom_op_says_how_to_load_one(cli):
    result = cli("fuzz", "@custom", "--target", "torch")
    assert result.code == 2 and "no custom op is loaded" in result.err and "--import" in result.err


def test_frozen_cycles_are_freed_at_exit():
    """Triton's bindings print thirty lines about leaks if theirs are not."""
    script = (
        "import os\nfrom opwitness.system.environment import freeze_objects\n"
        "class Cycle:\n    def __del__(self, write=os.write): write(1, b'freed')\n"
        "kept = Cycle()\nkept.me = kept\nfreeze_objects()\n"
    )
    assert subprocess.check_output([sys.executable, "-c", script]) == b"freed"
