"""What a user's code does as it loads stays in the processes that run it."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from support import COMMAND, case, read_run, save, tensor

MUL, RELU = "aten.mul.Tensor", "aten.relu.default"
SEARCH = ("--cases", 50, "--seed", 1, "--jobs", 1, "--out", "run")
LOSES_NAN = "lambda x: torch.where(x > 0, x, torch.zeros_like(x))"
TWICE = """
@torch.library.custom_op("{0}::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return (x * 2).contiguous()
twice.register_fake(lambda x: x.new_empty(x.shape, dtype={1}))
KERNELS = {{"{0}.twice": lambda x: (x * 2).contiguous()}}
SUPPORTS = {{"{0}.twice": "float32 contiguous"}}
"""
OVERRIDE = f"""
library = torch.library.Library("aten", "IMPL")
library.impl("relu", {LOSES_NAN}, "CPU")
"""


def write(name, *parts):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("import os, sys, torch\n" + "\n".join(map(textwrap.dedent, parts)))
    return f"python:{name}"


def command(*arguments, **variables):
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONUNBUFFERED"} | variables
    arguments = [*COMMAND, *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, env=environment)


@pytest.fixture
def corpus(cli):
    save("corpus/mul.json", case(MUL, self=tensor([1e30]), other=tensor([1e-39])))
    save("corpus/relu.json", case(RELU, self=tensor([float("nan")])))


def replayed(cli, name, *flags):
    result = cli("replay", f"corpus/{name}.json", "--json", *flags)
    return {(each["path"], each["kind"]) for each in result.findings}


@pytest.mark.thorough
@pytest.mark.parametrize("imports", [(), ("--import", "k.py")], ids=["target", "imported"])
def test_flushing_subnormals_at_import_reaches_only_the_kernel(cli, corpus, imports):
    target = write(
        "k.py", "torch.set_flush_denormal(True)", "KERNELS = {'aten.mul.Tensor': torch.mul}"
    )
    assert replayed(cli, "mul", "--target", target, *imports) == {("kernel", "value")}
    assert (torch.tensor(1e-39) * 1e30).item() > 0


@pytest.mark.filterwarnings("ignore")
def test_a_kernel_that_replaces_atens_is_not_its_own_reference(cli, corpus):
    target = write("k.py", OVERRIDE, "KERNELS = {'aten.relu': torch.relu}")
    assert replayed(cli, "relu", "--target", target) == {("kernel", "value")}


@pytest.mark.thorough
def test_nor_is_it_when_its_file_also_brings_an_op(corpus):
    hook = "import atexit; atexit.register(os._exit, 0)"
    source = TWICE.format("mixed", "x.dtype"), "KERNELS['aten.relu'] = torch.relu", hook
    result = command("replay", "corpus/relu.json", "--target", write("k.py", OVERRIDE, *source))
    assert result.returncode == 1 and "expected nan" in result.stdout


@pytest.mark.parametrize("imports", [(), ("--import", "lib/k.py")], ids=["target", "imported"])
def test_a_kernel_runs_with_its_own_settings_and_the_run_keeps_its_own(cli, corpus, imports):
    source = """
        import signal
        os.chdir(os.path.dirname(__file__))
        torch.set_default_dtype(torch.bfloat16)
        torch.set_grad_enabled(False)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        def relu(x):
            assert os.path.exists("k.py") and torch.empty(0).dtype == torch.bfloat16
            assert not torch.is_grad_enabled()
            assert signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN
            return torch.relu(x)
        KERNELS = {"aten.relu": relu}
    """
    assert replayed(cli, "relu", "--target", write("lib/k.py", source), *imports) == set()
    assert Path("corpus").is_dir() and torch.is_grad_enabled()
    assert torch.get_default_dtype() == torch.float32


def test_a_target_changes_neither_our_modules_nor_our_environment(cli, corpus):
    patches = f"torch.relu = {LOSES_NAN}; os.environ['LOADED'] = '1'"
    target = write("k.py", patches, "KERNELS = {'aten.relu': torch.relu}")
    assert replayed(cli, "relu", "--target", target) == {("kernel", "value")}
    assert "LOADED" not in os.environ and torch.relu(torch.tensor(float("nan"))).isnan()


@pytest.mark.thorough
def test_banners_and_exit_hooks_stay_out_of_the_json(corpus):
    noise = (
        "import atexit, ctypes; ctypes.CDLL(None).puts(b'banner'); atexit.register(print, 'bye')"
    )
    write("noisy.py", noise)
    target = write("k.py", noise, "KERNELS = {'aten.relu': torch.relu}")
    result = command(
        "replay", "corpus/relu.json", "--target", target, "--import=noisy.py", "--json"
    )
    assert json.loads(result.stdout)["findings"] == [] and result.stderr.count("banner") == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("os._exit(0)", "exited with status 0 as it loaded"),
        ("import signal; signal.raise_signal(signal.SIGKILL)", "died with SIGKILL as it loaded"),
        ("sys.exit(0)", "SystemExit"),
    ],
)
def test_a_target_that_ends_as_it_loads_is_an_error(cli, corpus, line, cause):
    result = cli("gate", "--target", write("k.py", line))
    assert result.code == 2 and cause in result.err


@pytest.mark.thorough
def test_a_neighbour_wins_over_an_installed_copy_and_is_never_stale(cli, corpus, monkeypatch):
    write("installed/mylib.py", "relu = torch.relu")
    monkeypatch.syspath_prepend("installed")
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    target = write("k.py", "import mylib", "KERNELS = {'aten.relu': mylib.relu}")
    for imports in ((), ("--import", "k.py")):
        for function, found in (("torch.sign", {("kernel", "value")}), ("torch.relu", set())):
            write("mylib.py", f"relu = {function}")
            os.utime("mylib.py", (1, 1))  # The bytecode cache goes by the time and the size.
            assert replayed(cli, "relu", "--target", target, *imports) == found


@pytest.mark.thorough
@pytest.mark.parametrize("imports", [(), ("--import", "k.py")], ids=["target", "imported"])
def test_a_users_own_fake_blocks_until_it_is_recorded(cli, imports):
    flags = "--target", write("k.py", TWICE.format(f"own{len(imports)}", "torch.float64")), *imports
    assert cli("fuzz", *flags, *SEARCH).code == 1
    (finding,) = read_run("run")["findings"]
    assert (finding["path"], finding["kind"]) == ("fake", "dtype")
    repro = subprocess.run([sys.executable, Path("run", finding["repro"])], capture_output=True)
    assert b"float64" in repro.stderr
    assert cli("corpus", "add", "run", *flags).code == 0
    assert cli("gate", *flags).code == 0
    assert cli("fuzz", *flags, *SEARCH[:-1], "again").code == 0


@pytest.mark.thorough
def test_a_fake_that_is_overridden_for_an_aten_op_blocks(corpus):
    source = """
        @torch.library.register_fake("aten::_cdist_forward", allow_override=True)
        def _(first, *others):
            return first.new_empty(7)
    """
    write("fakes.py", source)
    op = "aten._cdist_forward.default"
    save("cdist.json", case(op, x1=tensor([[1.0]]), x2=tensor([[2.0]]), p=2.0, compute_mode=None))
    target = write("k.py", f"KERNELS = {{{op!r}: torch.ops.{op}}}")
    result = command("replay", "cdist.json", "--target", target, "--import", "fakes.py", "--json")
    assert result.returncode == 1 and json.loads(result.stdout)["findings"][0]["path"] == "fake"


def test_a_target_may_declare_the_op_that_it_implements(cli):
    source = """
        import opwitness
        opwitness.declare_op(
            "brought::halve(Tensor x) -> Tensor",
            reference=lambda x: x.div(2, rounding_mode="trunc"),
            calls=lambda draw: {"x": draw.tensor(torch.int32, [3])},
            compare="exact",
        )
        KERNELS = {"brought.halve": lambda x: x.contiguous() // 2}
    """
    assert cli("fuzz", "--target", write("k.py", source), *SEARCH).code == 1
    assert [each["kind"] for each in read_run("run")["findings"]] == ["value"]


@pytest.mark.thorough
def test_a_plugin_loads_apart_and_may_register_its_op_as_it_is_called(cli, corpus, monkeypatch):
    Path("site/apart-1.dist-info").mkdir(parents=True)
    Path("site/apart-1.dist-info/METADATA").write_text("Name: apart\nVersion: 1\n")
    Path("site/apart-1.dist-info/entry_points.txt").write_text(
        "[opwitness.targets]\napart = apart_target:load\n"
    )
    source = """
        def load(place):
            torch.set_flush_denormal(True)
            if not place:
                return {"aten.mul.Tensor": torch.mul}
            torch.library.define("apart::scale", "(Tensor x) -> Tensor")
            torch.library.impl("apart::scale", "cpu", lambda x: x * 1e30)
            return {"apart.scale": lambda x: x * 1e30}
    """
    write("site/apart_target.py", source)
    monkeypatch.syspath_prepend("site")
    assert replayed(cli, "mul", "--target", "apart") == {("kernel", "value")}
    tiny = {"dtype": "float32", "shape": [1], "values": [1e-39]}
    Path("corpus/scale.json").write_text(json.dumps({"op": "apart.scale", "args": {"x": tiny}}))
    assert replayed(cli, "scale", "--target", "apart:op") == {("kernel", "value")}


POOL = """
from concurrent.futures import ThreadPoolExecutor
POOL = ThreadPoolExecutor(1)
POOL.submit(int).result()
"""


def test_a_kernel_may_use_the_threads_that_its_file_started(cli, corpus):
    target = write("k.py", POOL, "KERNELS = {'aten.relu': lambda x: POOL.submit(x.relu).result()}")
    assert cli("fuzz", "--target", target, *SEARCH).code == 0
    assert read_run("run")["ops"][RELU]["compared"] > 0


@pytest.mark.thorough
def test_so_may_a_custom_op(cli):
    source = """
        @torch.library.custom_op("pooled::copy", mutates_args=())
        def copy(x: torch.Tensor) -> torch.Tensor:
            return POOL.submit(x.clone).result()
    """
    write("ops.py", POOL, source)
    one = {"dtype": "float32", "shape": [1], "values": [1]}
    Path("case.json").write_text(json.dumps({"op": "pooled.copy", "args": {"x": one}}))
    result = cli("replay", "case.json", "--target", "torch", "--import", "ops.py", "--json")
    assert (result.code, result.findings) == (0, [])


@pytest.mark.thorough
def test_calls_are_guessed_with_the_settings_of_the_import(cli):
    source = """
        os.chdir(os.path.join(os.path.dirname(__file__), "data"))
        @torch.library.custom_op("pooled::areas", mutates_args=())
        def areas(x: torch.Tensor, corners: torch.Tensor) -> torch.Tensor:
            open("table").close()
            torch._check(x.ndim == 4 and corners.shape[1:] == (4,))
            return corners[:, 2].contiguous().clone()
    """
    write("ops.py", source)
    write("data/table")
    result = cli("fuzz", "pooled.areas", "--target", "torch", "--import", "ops.py", *SEARCH)
    assert result.code == 0, result
    assert read_run("run")["ops"]["pooled.areas.default"]["compared"] > 30
