"""`corpus add`, `prune`, `promote` and `pin` lose nothing, and change no verdict unasked."""

import json
import random
import subprocess
import tracemalloc
from pathlib import Path

import pytest

from opwitness.fuzz.corpus import edits
from opwitness.model import case_file
from opwitness.model.expectation import Expectation
from support import COMMAND, neg, save, unary_target

OURS = (Expectation("python:k.py", "kernel", "value"),)
THEIRS = (Expectation("executorch", "kernel", "value", reason="upstream", link="https://a.b/1"),)


@pytest.fixture(autouse=True)
def wrong_kernel(cli):
    unary_target("if x.dtype == torch.float32: y = y + 1")
    Path("opwitness.toml").write_text('target = "python:k.py"\njobs = 1')


def files(folder):
    return sorted(str(path) for path in Path(folder).rglob("*.json"))


def test_prune_keeps_a_regression_case_beside_its_excused_twin(cli):
    save("corpus/must-pass.json", neg([1]))
    save("corpus/recorded.json", neg([1]), expect=OURS)
    assert [cli(*each).code for each in (["gate"], ["corpus", "prune"], ["gate"])] == [1, 0, 1]


def test_prune_keeps_each_folders_cases_and_what_links_lead_to(cli):
    for path in (
        "corpus/alpha/a.json",
        "corpus/beta/a.json",
        "corpus/links/y.json",
        "corpus/links/z.json",
    ):
        save(path, neg([1]))
    Path("corpus/links/alias.json").symlink_to("y.json")
    Path("corpus/alpha/link.json").symlink_to("../links/z.json")
    Path("corpus/beta/link.json").symlink_to("../links/z.json")
    cli("corpus", "prune", "corpus/links")
    assert all(Path(each).is_file() for each in files("corpus"))
    cli("corpus", "prune")
    assert [len(files(f"corpus/{each}")) for each in ("alpha", "beta", "links")] == [1, 1, 1]
    assert cli("corpus", "list").code == 0


@pytest.mark.thorough
def test_add_neither_erases_a_record_nor_excuses_a_regression(cli):
    twin = save("corpus/twin.json", neg([1]), note="old", expect=THEIRS + OURS)
    save("case.json", neg([1]), note="new")
    assert cli("corpus", "add", "case.json", "--regression").out.startswith("updated")
    stored = json.loads(twin.read_text())
    assert (stored["note"], [each["link"] for each in stored["expect"]]) == (
        "old\nnew",
        ["https://a.b/1"],
    )
    refused = cli("corpus", "add", "case.json")
    assert (refused.code, "must pass" in refused.err, cli("gate").code) == (1, True, 1)
    assert (cli("corpus", "add", "case.json", "--excuse").code, cli("gate").code) == (0, 0)


@pytest.mark.thorough
def test_another_targets_witness_can_record_our_defect_too(cli):
    theirs = save("corpus/theirs.json", neg([1]), expect=THEIRS)
    assert (cli("corpus", "add", theirs).code, cli("gate").code) == (0, 1)
    assert (cli("corpus", "add", theirs, "--excuse").code, cli("gate").code) == (0, 0)
    assert len(json.loads(theirs.read_text())["expect"]) == 2


@pytest.mark.thorough
def test_two_adds_at_once_keep_every_case(cli):
    for number in range(400):
        save(f"{'ab'[number % 2]}/{number}.json", neg([number]), expect=THEIRS)
    adds = [
        subprocess.Popen([*COMMAND, "corpus", "add", each], stdout=subprocess.DEVNULL)
        for each in "ab"
    ]
    assert [each.wait() for each in adds] == [0, 0] and len(files("corpus")) == 400


def test_what_add_and_prune_write_can_be_read(cli, monkeypatch):
    monkeypatch.setattr(case_file, "MAX_FILE_BYTES", 2000)
    values = [{"repeat": [index / 7 for index in range(20)], "times": 50}]
    args = {"self": {"dtype": "float64", "shape": [1000], "values": values}}
    Path("long.json").write_text(json.dumps({"op": "aten.neg.default", "args": args}))
    assert cli("corpus", "add", "long.json", "--regression").code == 0
    assert cli("corpus", "list").code == 0
    monkeypatch.setattr(case_file, "MAX_FILE_BYTES", 1 << 20)
    for letter in "ab":
        save(f"notes/{letter}.json", neg([1]), note=letter * 33_000)
    assert "kept notes/b.json" in cli("corpus", "prune", "notes").out
    assert cli("corpus", "list", "notes").code == 0 and len(files("notes")) == 2


@pytest.mark.thorough
def test_adding_looks_at_each_file_a_few_times(cli, monkeypatch):
    for number in range(200):
        save(f"given/{number}.json", neg([number]), expect=THEIRS)
    looks, exists = [], Path.exists
    monkeypatch.setattr(Path, "exists", lambda path: looks.append(path) or exists(path))
    digests, digest = [], edits.Summary.of
    monkeypatch.setattr(edits.Summary, "of", lambda each: digests.append(0) or digest(each))
    cli("corpus", "add", "given")
    assert len(files("corpus")) == 200 and len(looks) + len(digests) < 200 * 10


@pytest.mark.parametrize("command", [("corpus", "list"), ("corpus", "prune"), ("gate",)])
def test_a_command_holds_about_one_case(cli, command):
    Path("corpus").mkdir()
    for number in range(10):
        values = [{"repeat": number, "times": 4_000_000}]
        args = {"self": {"dtype": "int32", "shape": [4_000_000], "values": values}}
        Path(f"corpus/{number}.json").write_text(json.dumps({"op": "aten.relu", "args": args}))
    cli("corpus", "list")  # Imports are no part of it.
    tracemalloc.start()
    try:
        cli(*command)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 120 << 20  # Each case has 16 MB, and reading a file reserves 64.


KERNELS = {"python:k.py": "x.dtype == torch.float32", "python:other.py": "x.numel() == 2"}
CASES = [neg([1]), neg([1, 2]), neg([1], "int64"), neg([1, 2], "int64")]
FOLDERS = ["corpus", "corpus/a", "corpus/b"]


def verdicts(cli):
    """For each target, folder and case: whether a gate on that folder fails it, or lacks it."""
    found = {}
    for target in KERNELS:
        result = cli("gate", "--target", target, "--json")
        assert result.code != 2, result.err
        for row in json.loads(result.out)["cases"]:
            stored = json.loads(Path(row["case"]).read_text())["args"]["self"]
            number = [(c.calls[0]["self"].dtype, c.elements) for c in CASES].index(
                (stored["dtype"], stored["shape"][0])
            )
            for folder in (each for each in FOLDERS if Path(row["case"]).is_relative_to(each)):
                key = target, folder, number
                found[key] = found.get(key, False) or row["status"] == "failed"
    return found


@pytest.mark.thorough
@pytest.mark.parametrize("seed", range(6))
def test_no_sequence_of_commands_changes_a_verdict_unasked(cli, seed):
    source = random.Random(seed)
    for target, trigger in KERNELS.items():
        unary_target(f"if {trigger}: y = y + 1", path=target.partition(":")[2])
    for number in range(7):
        path = Path(source.choice(FOLDERS), f"{number}.json")
        expect = tuple(
            Expectation(t, "kernel", "value", reason=f"r{number}")
            for t in KERNELS
            if source.random() < 0.4
        )
        save(path, source.choice(CASES[:3]), note=f"note {number}", expect=expect)
        if source.random() < 0.3:
            Path(source.choice(FOLDERS)).mkdir(exist_ok=True)
            Path("corpus", f"link-{number}.json").symlink_to(path.absolute())
    before = verdicts(cli)
    for _ in range(8):
        target, number = source.choice(list(KERNELS)), source.randrange(len(CASES))
        given = ["add", save("given.json", CASES[number])]
        command = source.choice(
            [given, [*given, "--regression"], [*given, "--excuse"], ["prune"], ["promote"], ["pin"]]
        )
        assert cli("corpus", *command, "--target", target).code in (0, 1)
        after = verdicts(cli)
        changed = {key for key in before if after.get(key) != before[key]}
        asked = {
            key for key in changed if (key[0], key[2]) == (target, number) and len(command) > 2
        }
        assert changed == asked, command
        assert all(after[key] == ("--regression" in command) for key in asked), command
        before = after
        text = "".join(Path(each).read_text() for each in files("corpus"))
        assert all(f"note {number}" in text for number in range(7))
