"""A case file is data, and one past a limit is refused within a cap on memory and CPU time."""

import json
import resource
import subprocess
from pathlib import Path

import pytest

from support import COMMAND, EMBEDDING, case, longs, python_target, read_run, save, tensor

ONE = {"dtype": "float32", "shape": [1], "values": [1]}
FULL = {"dtype": "uint8", "shape": [2**24], "values": [{"repeat": 1, "times": 2**24}]}
HOSTILE = "\"\"\"'''\\\n__import__('os').mkdir('escaped') */ ../../escaped \x1b[2J ]]> ${{ x }}"


def call(op, **args):
    return json.dumps({"op": op, "args": args})


def relu(**changes):
    return call("aten.relu", self=ONE | changes)


PAST_A_LIMIT = {
    "nesting": (relu(values=json.loads("[" * 40 + "]" * 40)), "limit of 32 levels"),
    "recursion": ("[" * 10**6, "limit of 32 levels"),
    "rank": (relu(shape=[1] * 17), "rank 17 is past the limit"),
    "elements": (relu(shape=[2**20, 2**20]), "shape: past the limit"),
    "storage": (relu(shape=[3], strides=[2**24], values=[1, 2, 3]), "span more than the limit"),
    "run": (relu(values=[{"repeat": 1, "times": 2**62}]), "needs 1 values"),
    "total": (call("aten.cat", tensors=[FULL] * 1000), "the case is past the limit"),
    "list": (call("aten.cat", tensors=[ONE] * 5000), "past the limit of 4096"),
    "text": (json.dumps({"op": "x" * 10**6}), "limit of 65536 characters"),
    "digits": (relu().replace("[1]", f"[{'9' * 10**6}]"), "too many digits"),
    "calls": (json.dumps({"op": "aten.relu", "calls": [{"self": ONE}] * 65}), "1 to 64 calls"),
    "view": (call("aten.expand", self=ONE, size=[2**40]), "elements in a result"),
    "result": (call("aten.repeat", self=ONE, repeats=[2**25]), "elements in a result"),
}


@pytest.mark.thorough
def test_each_limit_is_named_and_hides_no_other_case(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (120, 120))

    for name, (text, _) in PAST_A_LIMIT.items():
        (tmp_path / f"{name}.json").write_text(text)
    (tmp_path / "endless.json").symlink_to("/dev/zero")
    (tmp_path / "good.json").write_text(relu())
    command = [*COMMAND, "gate", tmp_path, "--target", "torch", "--json"]
    result = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)
    rows = {Path(row["case"]).stem: row for row in json.loads(result.stdout)["cases"]}
    assert result.returncode == 2 and rows["good"]["status"] == "passed"
    assert "limit of 64 MiB" in rows["endless"]["details"][0]
    for name, (_, message) in PAST_A_LIMIT.items():
        assert message in rows[name]["details"][0] and len(rows[name]["details"][0]) < 400


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("body", "detail"),
    [
        ("kept = []\nwhile True: kept.append(b'x' * 2**22)", "GiB of memory"),
        ("while True: print('x' * 2**16)", "did not return"),
        ("out = out[:, :1].expand(1, 2**40)", "has shape"),
    ],
    ids=["memory", "output", "result"],
)
def test_a_kernel_past_a_limit_is_a_finding(cli, monkeypatch, body, detail):
    monkeypatch.setattr("opwitness.oracles.sandbox.process.MAX_CALL_MEMORY", 64 << 20)
    monkeypatch.setattr("opwitness.oracles.sandbox.time_limits.GRACE_FACTOR", 1)
    monkeypatch.setattr("opwitness.oracles.sandbox.time_limits.LEAST_GRACE_SECONDS", 0)
    save("corpus/a.json", case(EMBEDDING, weight=tensor([[1]]), indices=longs([0])))
    timeout = 0.3 if "print" in body else 60
    result = cli("gate", "--target", python_target("k.py", body), "--timeout", timeout)
    assert result.code == 1 and detail in result.out and len(result.out + result.err) < 2000


@pytest.mark.parametrize(
    "document",
    [
        {"op": "aten.from_file", "args": {"filename": "made", "shared": True, "size": 4}},
        {
            "op": "aten.save",
            "schema": "aten::save(int item, str filename) -> ()",
            "args": {"item": 1, "filename": "made"},
        },
        {"op": "planted.run", "args": {}},
        {"op": "planted.run", "schema": "planted::run() -> ()", "args": {}},
        {"op": "load_library.__call__.x", "args": {}},
    ],
)
def test_a_case_runs_only_a_loaded_record_and_imports_nothing(cli, document):
    Path("planted.py").write_text("open('made', 'w')")
    Path("case.json").write_text(json.dumps(document))
    result = cli("replay", "case.json", "--target", "torch")
    assert result.code == 2 and "case.json" in result.err and not Path("made").exists()


@pytest.mark.thorough
def test_text_in_a_case_stays_text_in_a_repro_and_a_corpus(cli):
    Path("ops.py").write_text(
        "import torch\n"
        "@torch.library.custom_op('limits::tag', mutates_args=())\n"
        "def tag(x: torch.Tensor, text: str) -> torch.Tensor:\n"
        "    if 'escaped' not in text: raise NotImplementedError\n"
        "    return x.clone()\n"
        "@tag.register_fake\n"
        "def _(x, text): raise RuntimeError(repr(text) + text)\n"
    )
    example = {"op": "limits.tag", "note": HOSTILE, "args": {"x": ONE, "text": HOSTILE}}
    Path("example.json").write_text(json.dumps(example))
    flags = ["--target", "torch", "--import", "ops.py"]
    budget = ["--cases", 100, "--seed", 1, "--jobs", 1, "--out", "run"]
    result = cli("fuzz", "limits.tag", *flags, *budget, "--examples", "example.json")
    assert result.code == 1 and "\x1b[2J" not in result.out
    repro = Path("run", read_run("run")["findings"][0]["repro"])
    ran = subprocess.run([COMMAND[0], repro], capture_output=True, text=True)
    assert f"RuntimeError: {HOSTILE!r}" in ran.stderr
    assert cli("corpus", "add", "run", *flags).code == 0
    assert [*Path("corpus").glob("tag--*.json")] and not [*Path("..").glob("**/escaped")]
