"""A target of many files shows its build's progress, has flags by file, and has short repros."""

import os
import pty
import re
import subprocess
import sys
from pathlib import Path

import pytest

from c_projects import ADAPTER, NEGATE, compile_c, configure, negation
from opwitness.fuzz.mutation_testing.builder import MutantBuilder
from opwitness.fuzz.mutation_testing.mutants import mutants_of
from opwitness.kernels_c import build, build_progress
from opwitness.kernels_c.options import BuildOptions, FileFlags
from opwitness.oracles.startup import open_runner
from opwitness.oracles.targets.c import CExecutor
from support import script_fails

pytestmark = pytest.mark.thorough

NEG = "aten.neg.default"
SHORT = ("--cases", "10", "--seed", "1", "--jobs", "1", "--no-history", "--out", "run")
# It compiles k.c only once the file `go` is there.
WAITING_COMPILER = """\
#!/bin/sh
case "$*" in *k.c\\ -c*) until [ -e go ]; do sleep 0.05; done;; esac
exec gcc "$@"
"""
BUILD = """\
from pathlib import Path
from opwitness.kernels_c import build, build_progress, options
build_progress.QUIET_SECONDS, build_progress.SECONDS_BETWEEN_LOG_LINES = 0, 0.05
build.build(Path("k.c"), options.BuildOptions(str(Path("cc").resolve())))
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_build_shows_its_progress_and_a_cached_one_nothing(cli, is_terminal):
    write({"cc": WAITING_COMPILER, "k.c": ADAPTER + NEGATE})
    Path("cc").chmod(0o755)
    ours, theirs = pty.openpty() if is_terminal else os.pipe()
    command, shown = [sys.executable, "-c", BUILD], b""
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs, env=environment) as child:
        os.close(theirs)
        try:
            while len(re.findall(rb"building k.c: \d of 4 files done, compiling k.c", shown)) < 2:
                more = os.read(ours, 4096)
                assert more, shown
                shown += more
        finally:
            Path("go").touch()
        assert child.communicate()[0] == b"" and child.returncode == 0
    os.close(ours)
    assert (b"\n" not in shown) == (b"\x1b[" in shown) == is_terminal
    cached = subprocess.run(command, capture_output=True, check=True)
    assert cached.stdout + cached.stderr == b""


def test_a_quick_build_shows_nothing(cli, capfd, monkeypatch):
    monkeypatch.setattr(build_progress, "QUIET_SECONDS", 3600)
    write({"k.c": f"{ADAPTER}{NEGATE}const char *unique = {str(Path.cwd())!r};".replace("'", '"')})
    build.build(Path("k.c"))
    assert capfd.readouterr() == ("", "")


def configure_sign(sign):
    """The kernel builds only if its own file alone is given `SIGN`."""
    write({"src/[x]/neg.c": NEGATE.replace("-x[at]", "SIGN x[at]")})
    configure(f"#ifdef SIGN\n#error\n#endif\n{ADAPTER}", file="src/[x]/k.c", sources=["src/[x]"])
    with Path("opwitness.toml").open("a") as file:
        file.write(f'[c.file_flags]\n"src/**/n*.c" = "-DSIGN={sign}"\n')


def test_a_files_own_flags_reach_the_cache_and_the_repro(cli):
    configure_sign("-")
    assert cli("replay", negation(3)).code == 0
    configure_sign("+")
    assert cli("fuzz", *SHORT).code == 1
    (repro,) = Path("run/findings").glob("*/repro.py")
    assert script_fails(repro)
    write({"src/[x]/neg.c": NEGATE.replace("-x[at]", "-(SIGN x[at])")})
    assert not script_fails(repro)


def test_a_mutant_has_its_originals_flags(cli):
    write({"src/k.c": ADAPTER, "src/neg.c": NEGATE.replace("-x[at]", "SIGN x[at]")})
    options = BuildOptions(file_flags=(FileFlags(str(Path.cwd()), "src/neg.c", ("-DSIGN=-",)),))
    with open_runner("c:src", (), None, options) as runner:
        mutant = mutants_of([Path("src/neg.c").resolve()], 0)[0]
        with MutantBuilder(runner.target, [NEG]).swapped_in(runner, mutant) as is_built:
            assert is_built


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ('[c.file_flags]\n"avx/*.c" = ["-mavx2"]', "'avx/*.c' matches no file"),
        ('[c.file_flags]\nk.c = ["-mavx2"]', "needs quotes"),
        ('file_flags = ["-mavx2"]', "expected a table"),
    ],
)
def test_bad_file_flags_name_their_cause(cli, table, cause):
    write({"k.c": ADAPTER + NEGATE, "opwitness.toml": f'target = "c:k.c"\n[c]\n{table}\n'})
    result = cli("ops")
    assert result.code == 2 and cause in result.err


PROJECT = {
    "src/adapter.c": ADAPTER,
    "src/other_adapter.c": ADAPTER.replace("aten.neg", "aten.abs").replace("my_neg", "my_abs"),
    "src/abs.c": NEGATE.replace("my_neg", "my_abs"),
    "src/neg.c": "float from_library(void), from_table(void);\n"
    "__attribute__((weak)) float hook(void) { return 0; }\n"
    + NEGATE.replace("-x[at]", "-x[at] + from_library() * from_table() * hook()"),
    "src/hook.c": "float hook(void) { return 1; }\n",
    "src/callback.c": "float callback(void) { return 1; }\n",
    "src/table.h": "inline float &entry() { static float value; return value; }\n",
    "src/table.cpp": '#include "table.h"\nextern "C" float from_table() { return entry(); }\n',
    "src/registers.cpp": '#include "table.h"\n[[maybe_unused]] static float done = entry() = 1;\n',
    "src/starts.c": "static volatile int on;\n"
    "__attribute__((constructor)) static void start(void) { on = 1; }\n",
    "src/prints.cpp": '#include <iostream>\nextern "C" float hook();\n'
    "void f() { std::cout << hook(); }\n",
    "src/own_static.cpp": "#include <cstdlib>\nint seed = std::rand();\n",
}


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=pytest.mark.extras)])
def test_a_repro_compiles_only_what_its_op_needs(cli, compiler):
    write(PROJECT)
    compile_c("float callback(void);\nfloat from_library(void) { return callback(); }", "libx.a")
    write({"opwitness.toml": f'target = "c:src"\n[c]\ncompiler = "{compiler}"\nlink = ["libx.a"]'})
    assert cli("fuzz", NEG, *SHORT).code == 1
    repro = next(Path("run/findings").glob("*/repro.py"))
    compiled = set(re.findall(r"src/(\w+)\.c", repro.read_text()))
    assert compiled == {"adapter", "neg", "hook", "callback", "table", "registers", "starts"}
    assert script_fails(repro)
    write({"src/registers.cpp": "\n"})
    assert not script_fails(repro)


def test_a_kernel_that_looks_its_code_up_by_name_needs_every_source(cli):
    lookup = NEGATE.replace("/* more */", 'if (!dlsym(0, "found")) abort();')
    write({"src/k.c": f"#include <dlfcn.h>\n{ADAPTER}{lookup}", "src/found.c": "int found;\n"})
    assert {each.name for each in CExecutor(Path("src")).files_of([NEG])} == {"k.c", "found.c"}
