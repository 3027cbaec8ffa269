import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import BAG, EMBEDDING, python_target, read_run


def test_help_does_not_import_torch():
    script = (
        "import sys; from opwitness.cli.main import opwitness, run\n"
        "assert not any(run([*name, '--help']) for name in [[], *zip(opwitness.commands)])\n"
        "assert not {'torch', 'numpy', 'hypothesis'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("aten::embedding.default", [EMBEDDING]),
        ("embedding", [EMBEDDING]),
        ("aten._embedding_bag*", [BAG, "aten._embedding_bag_forward_only.default"]),
        ("@fp8", [f"opwitness.{de}quantize_fp8_rowwise.default" for de in ("de", "")]),
    ],
)
@pytest.mark.thorough
def test_ways_to_name_ops(cli, pattern, expected):
    assert [op["name"] for op in json.loads(cli("ops", pattern, "--json").out)["ops"]] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fuzz", "aten.embeding"], "did you mean 'aten.embedding'?"),
        (["fuzz", "@embeding"], "did you mean '@embedding'?"),
        (["fuzz", "--target", "bundeld"], "did you mean 'bundled'?"),
        (["fuzz", "--target", "python:absent.py"], "absent.py: no such file"),
        (["fuzz", "--target", "python:json"], "must define KERNELS"),
        (["fuzz", "--import", "absent"], "No module named 'absent'"),
        (["fuzz", "--time", "soon"], "not a positive duration"),
        (["gate", "absent"], "absent: no such corpus folder"),
        (["fuzz", "--resume"], "--resume needs --out"),
        (["replay", "absent.json", "--target", "torch"], "absent.json: No such file"),
        (["report", "."], "has no run.json"),
        (["selftest", "nonesuch"], "no defect is named"),
    ],
)
def test_bad_usage(cli, arguments, message):
    result = cli(*arguments)
    assert result.code == 2
    assert message in result.err
    assert "Traceback" not in result.err
    assert not list(Path().iterdir())


def test_a_module_that_fails_on_import(cli):
    Path("k.py").write_text("\n1 / 0")
    result = cli("ops", "--target", "python:k.py")
    assert result.code == 2
    assert "ZeroDivisionError" in result.err and "line 2" in result.err


def test_what_a_module_prints_stays_out_of_json(cli):
    target = python_target("k.py", "")
    Path("k.py").write_text(Path("k.py").read_text() + "print('hi'); os.write(1, b'there')")
    assert json.loads(cli("ops", "--target", target, "--json").out)["ops"][0]["name"] == EMBEDDING


def test_a_compile_error_shows_the_compilers_message(cli):
    Path("k.c").write_text("int broken(void) { return undeclared; }")
    result = cli("ops", "--target", "c:k.c")
    assert result.code == 2
    assert "undeclared" in result.err


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (None, "was not found"),
        ('[ "$1" = -print-file-name=libasan.so ] && echo libasan.so || gcc "$@"', "no AddressSan"),
        (
            '[ "$1" = -shared ] && exec gcc "$@" || exec gcc "$@" -fno-sanitize=all',
            "missed a planted overflow",
        ),
    ],
    ids=["compiler", "runtime", "blind"],
)
@pytest.mark.thorough
def test_a_toolchain_that_cannot_sanitize_says_what_to_install(cli, monkeypatch, script, message):
    compiler = Path("cc").absolute()
    if script:
        compiler.write_text(f"#!/bin/sh\n{script}\n")
        compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    result = cli("ops")
    assert result.code == 2
    assert message in result.err and "apt-get install" in result.err


def test_flags_beat_the_configuration_which_beats_the_defaults(cli):
    settings = f'target = "torch"\r\nops = ["{EMBEDDING}"]\r\ncases = 50\r\nseed = 3\r\nout = "run"'
    Path("pyproject.toml").write_text(f"[tool.opwitness]\r\n{settings}", encoding="utf-8-sig")
    cli("fuzz", "--seed", 4)
    run = read_run("run")
    assert (run["target"], run["seed"], run["ops"][EMBEDDING]["cases"]) == ("torch", 4, 50)


def test_configured_paths_are_relative_to_the_file(cli, monkeypatch):
    Path("opwitness.toml").write_text(f'target = "{python_target("k.py", "")}"')
    Path("below").mkdir()
    monkeypatch.chdir("below")
    assert cli("ops").out.startswith(EMBEDDING)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("taget = 'torch'", "taget: unknown field; did you mean 'target'?"),
        ("jobs = 'many'", "jobs: expected an integer"),
        ("time = -1", "time: -1 is not a positive duration"),
        ("target = ", "Invalid value"),
        ("corpus = ''", "corpus: is empty"),
        ("ops = " + "[" * 1000 + "]" * 1000, "nested more deeply"),
    ],
    ids=lambda text: text[:12],
)
def test_bad_configuration(cli, text, message):
    Path("opwitness.toml").write_text(text)
    result = cli("ops")
    assert result.code == 2
    assert f"opwitness.toml: {message}" in result.err
