"""Flags from a compilation database, a repro's reuse of objects, and missing toolchains."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from c_projects import ADAPTER, NEGATE, compile_c, configure, negation
from opwitness.errors import OpwitnessError
from opwitness.kernels_c import worker_codec
from opwitness.kernels_c.architectures import ARCHITECTURES
from opwitness.kernels_c.compile_commands import CompileCommands
from support import read_run

SIGNED = '#include "sign.h"\n' + NEGATE.replace("-x[at]", "SIGN FACTOR * x[at]")


def database(*entries, at="build/compile_commands.json"):
    Path(at).parent.mkdir(exist_ok=True)
    Path(at).write_text(
        json.dumps([{"directory": str(Path("build").resolve()), **e} for e in entries])
    )
    return Path(at).resolve()


def project(command):
    for name, text in [("src/neg.c", SIGNED), ("headers/sign.h", "#define SIGN -\n")]:
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    database({"file": "../src/neg.c", "command": command})
    configure('#include "sign.h"\n' + ADAPTER, sources=["src"])


def test_only_flags_that_change_the_code_are_taken(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = (
        'ccache /usr/bin/cc -DA=\\"b\\ c\\" -D B -I ../inc -isystem /opt/x @more.rsp -include p.h '
        "-O3 -mavx2 -ffast-math -flto -fplugin=evil.so -fsanitize=thread -Werror -g0 -MD -MF -Dx.d "
        "-o -O0.o -c k.c"
    )
    path = database(
        {"file": "k.c", "command": command}, {"file": "k.c", "arguments": ["cc", "-DZ"]}
    )
    Path("build/more.rsp").write_text("-std=gnu11\r\n-I.")
    commands, source = CompileCommands(path), Path("build/k.c").resolve()
    assert commands.compiler_of(source) == "/usr/bin/cc"
    assert commands.flags_of(source) == [
        *('-DA="b c"', "-DB", f"-I{tmp_path}/inc", "-isystem/opt/x", "-std=gnu11"),
        *(f"-I{tmp_path}/build", "-include", "p.h", "-O3", "-mavx2", "-ffast-math"),
    ]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("{}", "not a compilation database"),
        ("[]", "lists no source"),
        ('[{"file": "k.c"}]', "directory"),
        ('[{"file": "k.c", "directory": "."}]', "no `command` or `arguments` for k.c"),
    ],
)
def test_a_bad_database(tmp_path, text, said):
    (tmp_path / "db.json").write_text(text)
    with pytest.raises(OpwitnessError, match=said):
        CompileCommands(tmp_path / "db.json").flags_of(tmp_path / "k.c")


def test_the_database_is_found_and_serves_the_adapter_too(cli):
    project("cc -I../headers -DFACTOR=1 -Werror -c ../src/neg.c")
    result = cli("replay", negation(3))
    assert result.code == 0 and "flags from build/compile_commands.json" in result.err
    table = {"sources": ["src"], "compile_commands": "build", "defines": ["FACTOR=2"]}
    configure(ADAPTER, **table)
    assert cli("replay", negation(3)).code == 1
    configure(ADAPTER, sources=["src"], compile_commands=False)
    assert "sign.h" in cli("replay", negation(3)).err


@pytest.mark.thorough
def test_a_repro_reuses_an_object_until_a_header_changes(cli):
    project("cc -I../headers -DFACTOR=-1 -c ../src/neg.c")
    assert cli("fuzz", "--cases", 20, "--seed", 1, "--jobs", 1, "--out", "run").code == 1
    Path("bin").mkdir()
    Path("bin/gcc").write_text(
        f'#!/bin/sh\necho "$@" >> {Path.cwd()}/log\nexec /usr/bin/gcc "$@"\n'
    )
    Path("bin/gcc").chmod(0o755)

    def status_and_compilations():
        Path("log").write_text("")
        environment = os.environ | {"PATH": f"{Path.cwd()}/bin:{os.environ['PATH']}"}
        script = Path("run", read_run("run")["findings"][0]["repro"])
        status = subprocess.run([sys.executable, script], env=environment).returncode
        return status, sum(line.endswith(".o") for line in Path("log").read_text().splitlines())

    assert status_and_compilations() == (1, 0)
    Path("headers/sign.h").write_text("#define SIGN +\n")
    assert status_and_compilations() == (0, 2)


def test_a_missing_cross_tool_names_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(
        OpwitnessError, match="install gcc-arm-linux-gnueabihf libc6-dev-armhf-cross"
    ):
        ARCHITECTURES["arm"].compiler("")
    with pytest.raises(OpwitnessError, match=r"qemu-aarch64 was not found.*install qemu-user"):
        ARCHITECTURES["aarch64"].runner((), ["gcc"])


@pytest.mark.parametrize(
    ("arguments", "table", "said"),
    [
        (["--target", "torch", "--arch", "arm"], {}, "--arch needs a C target"),
        (["--arch", "arm"], {"compiler": "gcc"}, "and not for arm"),
        ([], {"arch": "mips"}, "c.arch"),
        (["--target", "c:k.so", "--arch", "aarch64"], {}, "another architecture"),
        (["--target", "c:thread.so"], {}, "another sanitizer runtime, ThreadSanitizer's"),
    ],
)
def test_what_cannot_be_built_or_loaded(cli, arguments, table, said):
    configure(ADAPTER + NEGATE, **table)
    compile_c("int x;", "k.so")
    compile_c("void __tsan_init(void) {}", "thread.so")
    result = cli("fuzz", *arguments)
    assert result.code == 2 and said in result.err


@given(st.lists(st.lists(st.tuples(st.binary(), st.binary(), st.binary()), max_size=3)), st.data())
def test_only_whole_batches_are_read_from_a_worker_that_died(batches, data):
    written, ends = b"", []
    for answers in batches:
        body = b"".join(struct.pack("<3q", *map(len, each)) + b"".join(each) for each in answers)
        ends.append(len(written := written + struct.pack("<q", len(body)) + body))
    cut = data.draw(st.integers(0, len(written)))
    whole = [each for each, end in zip(batches, ends, strict=True) if end <= cut]
    assert worker_codec.decode_answers(written[:cut]) == whole
