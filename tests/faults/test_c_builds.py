"""A build holds the user's current code, survives a damaged cache, and ends when it is told to."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from c_projects import ADAPTER, NEGATE, compile_c, configure, negation
from opwitness.kernels_c.options import BuildOptions
from opwitness.oracles.targets import worker_start
from opwitness.oracles.targets.c import CExecutor
from support import COMMAND, processes_in, wait_for

pytestmark = pytest.mark.thorough

WRONG = NEGATE.replace("-x[at]", "+x[at]")


def test_a_rebuilt_archive_is_linked_again_whatever_its_date(cli):
    compile_c(NEGATE, "libneg.a")
    configure(ADAPTER, link=["-L.", "-lneg"])
    negation(3)
    assert cli("gate").code == 0
    before = Path("libneg.a").stat()
    compile_c(WRONG, "libneg.a")
    os.utime("libneg.a", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cli("gate").code == 1


def test_the_library_that_was_linked_is_the_one_that_is_loaded(cli, monkeypatch):
    Path("older").mkdir()
    compile_c(NEGATE, "older/libneg.so")
    compile_c(WRONG, "libneg.so")
    configure(ADAPTER, link=["-L.", "-lneg"])
    monkeypatch.setenv("LD_LIBRARY_PATH", str(Path("older").absolute()))
    assert cli("replay", negation(3)).code == 1


def test_a_damaged_cache_is_rebuilt(cli, monkeypatch):
    monkeypatch.setenv("OPWITNESS_CACHE", "cache")
    configure(ADAPTER + NEGATE)
    assert cli("replay", negation(3)).code == 0
    products = [*Path("cache").rglob("*.o"), *Path("cache").rglob("*.so")]
    assert products
    for product in products:
        product.write_bytes(product.read_bytes()[:500])
    assert cli("replay", negation(3)).code == 0


def test_the_inputs_of_a_build_are_the_users_files_that_it_read(cli):
    Path("é h").mkdir()
    for name in ("é h/used.h", "é h/unused.h"):
        Path(name).write_text("\n")
    compile_c(NEGATE, "libneg.a")
    Path("k.c").write_text(f'#include "é h/used.h"\n{ADAPTER}')
    kernels = CExecutor(Path("k.c"), BuildOptions(link=(f"-L{Path.cwd()}", "-lneg", "-lpthread")))
    assert kernels.library.inputs == tuple(
        Path(each).resolve() for each in ("k.c", "é h/used.h", "libneg.a")
    )


def test_sigterm_ends_a_build_and_its_compilers(tmp_path):
    compiler = tmp_path / "cc"
    compiler.write_text(
        '#!/bin/sh\ncase "$*" in *k.c*) touch started; sleep 600;; esac\nexec gcc "$@"\n'
    )
    compiler.chmod(0o755)
    (tmp_path / "k.c").write_text(ADAPTER + NEGATE)
    command = ["env", f"CC={compiler}", *COMMAND, "ops", "--target", "c:k.c"]
    with subprocess.Popen(command, cwd=tmp_path) as process:
        wait_for((tmp_path / "started").exists)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    wait_for(lambda: not list(processes_in(tmp_path)))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("for (;;) pause();", "stalled for 4 s while it loaded"),
        ("_exit(3);", "died while it loaded"),
    ],
)
def test_a_worker_that_does_not_start_gives_the_true_cause(cli, monkeypatch, body, cause):
    if "stalled" in cause:
        monkeypatch.setattr(worker_start, "START_SECONDS", 4)
    start = (
        f'__attribute__((constructor)) static void start(void) {{ perror("no device"); {body} }}'
    )
    configure(f"#include <unistd.h>\n{ADAPTER}{NEGATE}{start}")
    result = cli("ops")
    assert result.code == 2 and cause in result.err and "no device" in result.err
    assert "gcc" not in result.err
    assert not list(processes_in(Path.cwd()))
