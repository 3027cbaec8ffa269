"""A real scheduler and two workers on loopback."""

import json
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

from support import COMMAND, EMBEDDING, EXAMPLES, processes_in, python_target, read_run, wait_for

pytestmark = pytest.mark.extras

DASK = [sys.executable, "-m", "dask"]
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# The workers' copy of the kernel leaves its marks in their own folders.
KERNEL = """
open("worked", "w").close()
if weight.dtype == torch.bfloat16: out = out + 1
if indices.storage_offset() == 9: os.abort()
"""


@pytest.fixture
def cluster(tmp_path):
    def start(name, *arguments):
        (tmp_path / name).mkdir()
        log = (tmp_path / f"{name}.log").open("w")
        started.append(
            subprocess.Popen([*DASK, *arguments, *LOOPBACK], cwd=tmp_path / name, stderr=log)
        )

    started, file = [], tmp_path / "scheduler.json"
    try:
        start("scheduler", "scheduler", "--port", "0", "--scheduler-file", file)
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        for name in ("first", "second"):
            start(name, "worker", address, "--nthreads", "1", "--no-nanny")
        yield address, started[1]
    finally:
        for process in started:
            process.kill()
            process.wait()


def test_a_cluster_that_loses_a_worker_finds_what_a_local_run_does(cli, cluster, tmp_path):
    address, doomed = cluster
    flags = ["--target", python_target("k.py", KERNEL), "--cases", "8000", "--seed", "3"]
    flags.append("--no-history")  # Or the second run would also count its replays of the first.
    command = [*COMMAND, "fuzz", *flags, "--scheduler", address, "--out", "remote"]
    remote = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        wait_for(lambda: Path("first/worked").exists() and Path("second/worked").exists())
        source = Path("k.py").read_text()
        Path("k.py").unlink()  # No worker may need the run's own files.
        assert remote.poll() is None
        os.kill(doomed.pid, signal.SIGKILL)
        assert remote.wait(timeout=300) == 1
    finally:
        remote.kill()
    assert not Path("worked").exists()
    wait_for(lambda: not list(processes_in(tmp_path / "first")))
    wait_for(lambda: len(list(processes_in(tmp_path / "second"))) == 1)

    Path("k.py").write_text(source)
    cli("fuzz", *flags, "--out", "local")
    there, here = read_run("remote"), read_run("local")
    assert there["ops"] == here["ops"] and here["ops"][EMBEDDING]["cases"] == 8000
    summaries = [[(f["id"], f["witness"]) for f in run["findings"]] for run in (there, here)]
    assert summaries[0] == summaries[1]
    assert {each["kind"] for each in here["findings"]} == {"value", "crash"}
    witness = json.loads(Path("remote", there["findings"][0]["case"]).read_text())
    assert witness["expect"][0]["target"] == "python:k.py"


def manual():
    """Its blocks of commands: the certificate, the environment, and the three that start things."""
    page = Path(__file__).parents[2] / "docs/cluster.md"
    return re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """The manual's cluster. Its worker has older copies of `lib`, `late` and `installed`."""
    home = tmp_path_factory.mktemp("secured")
    for name in ("lib/relu.py", "late.py", "installed.py"):
        write(home / "old" / name, "from torch import relu\nIS_NEW = False")
    (home / "tmp").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    certificate, environment, commands = manual()
    commands = commands.replace("8786", str(port)).replace("--nthreads 8", "--nthreads 1")
    scheduler, worker, fuzz = commands.splitlines()
    subprocess.run(["bash", "-ec", certificate], cwd=home, check=True, capture_output=True)
    prelude = (
        f"PATH={Path(sys.executable).parent}:$PATH SCHEDULER=127.0.0.1 WORKER=127.0.0.1\n"
        f"cd {home}\n{environment}"
    )
    aside = f"export PYTHONPATH=$PYTHONPATH:{home}/old TMPDIR={home}/tmp"
    started = [
        subprocess.Popen(
            ["bash", "-ec", f"{prelude}{aside}\nexec {line}"],
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        for line in (scheduler, worker)
    ]

    def run(target, before=""):
        line = fuzz.replace("--time 8h", f"--target {target} --cases 40 --seed 1 --out run")
        script = f"{prelude}cd {Path.cwd()}\n{before}\n{line}"
        return subprocess.run(["bash", "-ec", script], capture_output=True, text=True)

    run.port, run.home = port, home
    try:
        yield run
    finally:
        for process in started:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def test_workers_run_the_current_modules_and_are_sent_no_others(cli, secured):
    write("lib/relu.py", "IS_NEW = True")
    write("late.py", "IS_NEW = True")
    write("local_settings.py", "PASSWORD = 'made up'")
    write(
        "k.py",
        "import os, lib.relu\n"
        "def unused(): import local_settings\n"
        "def relu(x):\n"
        "    import late\n"
        "    assert not os.path.exists(os.path.dirname(__file__) + '/local_settings.py')\n"
        "    return x.relu() + (late.IS_NEW and lib.relu.IS_NEW)\n"
        "KERNELS = {'aten.relu': relu}\n"
        "SUPPORTS = {'aten.relu': 'float32 contiguous'}\n",
    )
    result = secured("python:k.py")
    assert result.returncode == 1, result.stderr
    assert {each["kind"] for each in read_run("run")["findings"]} == {"value"}

    stranger = ssl.create_default_context(cafile=secured.home / "cluster.pem")
    stranger.check_hostname = False
    with (
        pytest.raises((ssl.SSLError, ConnectionError)),
        stranger.wrap_socket(socket.create_connection(("127.0.0.1", secured.port), 20)) as channel,
    ):
        if not channel.recv(1):
            raise ConnectionError


def test_workers_hold_kernels_to_the_configured_contracts(cli, secured):
    write(
        "k.py",
        "KERNELS = {\n"
        "    'aten.neg': lambda x: -x.nan_to_num(0) * 1.0007,\n"
        "    'aten.abs': lambda x: x.abs() * 1.01,\n"
        "}\n"
        "SUPPORTS = dict.fromkeys(KERNELS, 'float32 contiguous')\n",
    )
    assert cli("fuzz", "neg", "--target", "python:k.py", "--cases", 40, "--jobs", 1).code == 1
    terms = "rtol = 0.002\natol = 1e-30\nrange = [-1e4, 1e4]"
    write("opwitness.toml", f"[[contract]]\nops = ['neg', 'abs']\n{terms}")
    result = secured("python:k.py")
    assert result.returncode == 1, result.stderr
    run = read_run("run")
    assert {(each["op"], each["kind"]) for each in run["findings"]} == {
        ("aten.abs.default", "value")
    }
    assert run["ops"]["aten.neg.default"]["excused"]["error"]["cases"] > 20


def test_an_installed_module_that_differs_stops_the_run(cli, secured):
    site = Path(f"user/lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages")
    write(site / "installed.py", "def relu(x): return x.relu() + 1")
    write("k.py", "import installed\nKERNELS = {'aten.relu': installed.relu}")
    result = secured(
        "python:k.py", f"export PYTHONUSERBASE=$PWD/user PYTHONPATH=$PYTHONPATH:$PWD/{site}"
    )
    assert result.returncode == 2 and "module installed is not the same" in result.stderr


def test_workers_get_a_c_targets_headers_and_libraries(cli, secured):
    write("include/shift.h", "float shifted(float x);")
    write("lib/shift.c", "float shifted(float x) { return x + 1; }")
    subprocess.run(["gcc", "-shared", "-fPIC", "lib/shift.c", "-o", "lib/libshift.so"], check=True)
    write("opwitness.toml", "[c]\ninclude = ['include']\nlink = ['-Llib', '-lshift']")
    with Path("opwitness.toml").open("a") as file:
        file.write("\nfile_flags = {'s*/k.c' = ['-DSHIFTED=shifted']}")
    write(
        "src/k.c",
        '#include "opwitness.h"\n#include "shift.h"\n'
        "static OwStatus neg(OwCall *call) {\n"
        "  const OwTensor *x = call->args[0].tensor;\n"
        "  for (int64_t i = 0; i < ow_numel(x); i++)\n"
        "    OW_DATA(float, &call->outputs[0].tensor)[i] = -SHIFTED(OW_DATA(const float, x)[i]);\n"
        "  return OW_OK;\n"
        "}\n"
        'OW_KERNEL_FOR("aten.neg.default", neg, "float32 contiguous static legal")\n',
    )
    # The run's files go once it has sent them, so that the worker cannot be reading those.
    watch = f"until find {secured.home}/tmp -name libshift.so | grep -q .; do sleep 0.1; done"
    hide = f"(timeout 100 bash -c '{watch}'; mv lib gone; mv include gone) >/dev/null 2>&1 &"
    result = secured("c:src", hide)
    assert result.returncode == 1 and Path("gone").exists(), result.stderr
    assert {each["kind"] for each in read_run("run")["findings"]} == {"value"}


def test_an_extension_is_built_on_the_workers_with_its_database(cli, cluster):
    shutil.copytree(EXAMPLES / "extension", "project")
    source = Path("project/ops.cpp")
    source.write_text("#ifndef FROM_DATABASE\n#error no flags\n#endif\n" + source.read_text())
    entry = {"directory": ".", "file": "ops.cpp", "command": "c++ -DFROM_DATABASE -c ops.cpp"}
    Path("project/compile_commands.json").write_text(json.dumps([entry]))
    flags = [
        "--target",
        "extension:ops.cpp",
        "--import",
        "fakes.py",
        "--cases",
        "100",
        "--seed",
        "1",
    ]
    command = [*COMMAND, "fuzz", *flags, "--scheduler", cluster[0], "--out", "run"]
    result = subprocess.run(command, cwd="project", capture_output=True, text=True)
    assert result.returncode == 1, result.stdout + result.stderr
    assert [each["site"] for each in read_run("project/run")["findings"]] == ["ops.cpp:24"]
