"""C targets on Arm, with the real cross compilers and qemu, and vector code on the host."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from c_projects import ADAPTER, NEGATE, configure, negation, only_finding
from opwitness.kernels_c.architectures import objdump_for
from opwitness.kernels_c.build import build
from opwitness.kernels_c.options import BuildOptions
from opwitness.kernels_c.toolchain import output_of
from opwitness.kernels_c.untraced import untraced_copy
from opwitness.model.case import Case, Plan
from support import EXAMPLES, case, read_run, save, tensor

pytestmark = pytest.mark.thorough

HOME = Path(__file__).parents[2]
OVERRUNS = HOME / "benchmarks/overruns"
SVE = ["-march=armv8.2-a+sve"]


def run_repro(finding):
    command = [sys.executable, Path("run", finding["repro"])]
    return subprocess.run(command, capture_output=True, text=True)


def fuzz(cli, *arguments):
    result = cli("fuzz", *arguments, "--cases", 300, "--seed", 1, "--jobs", 1, "--out", "run")
    assert result.code == 1, result.out + result.err
    return read_run("run")


def marked_line(file):
    text = file.read_text()
    return f"{file.name}:{text.count(chr(10), 0, text.index('/* overrun */')) + 1}"


@pytest.mark.parametrize("arch", ["aarch64", "arm"])
def test_the_example_goes_from_init_to_a_line_and_its_fix(cli, arch):
    shutil.copytree(EXAMPLES / "neon", ".", dirs_exist_ok=True)
    assert cli("init", "--target", "c:abs.c", "--arch", arch).code == 0
    assert "qemu-user" in Path(".github/workflows/opwitness-gate.yml").read_text()
    run = fuzz(cli)
    (finding,) = run["findings"]
    assert (run["arch"], finding["site"], finding["elements"]) == (arch, "abs.c:12", 1)
    assert run["lines"]["abs.c"]["lines"] > 3
    assert f"{arch}-linux-gnu" in Path("run", finding["repro_c"]).read_text()
    assert run_repro(finding).returncode == 1
    source = Path("abs.c").read_text()
    fixed = "memcpy(tail, x, (size_t)count * 2), vst1q_s16(tail, vabsq_s16(vld1q_s16(tail)))"
    Path("abs.c").write_text(source.replace("vst1q_s16(tail, vabsq_s16(vld1q_s16(x)))", fixed))
    assert run_repro(finding).returncode == 0


def test_an_overrun_that_needs_wide_vectors(cli):
    source = OVERRUNS / "arm/sve-st1-scratch-sum.c"
    Path("opwitness.toml").write_text(f"[c.aarch64]\nflags = {json.dumps(SVE)}\n")
    (finding,) = fuzz(cli, "--target", f"c:{source}", "--arch", "aarch64")["findings"]
    assert finding["site"] == marked_line(source) and "its own buffer" in finding["detail"]
    assert finding["trigger"].endswith("1024-bit vectors")
    assert run_repro(finding).returncode == 1
    # A run's witness is replayed for the run's architecture.
    assert cli("replay", Path("run", finding["case"])).code == 1


@pytest.mark.parametrize(("arch", "flags"), [("aarch64", ()), ("arm", ()), ("arm", ("-marm",))])
def test_the_untraced_copy_lacks_only_the_calls_that_trace(tmp_path, arch, flags):
    (tmp_path / "k.c").write_text(ADAPTER + NEGATE)
    library = build(tmp_path / "k.c", BuildOptions(arch=arch, flags=flags)).path
    before, after = (
        output_of(objdump_for(each), "-d", each).splitlines()[3:]
        for each in (library, untraced_copy(library, arch))
    )
    changed = [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    assert changed and all("_cov_trace_" in old and "nop" in new for old, new in changed)
    assert not any(re.search(r"\tblx?\t.*_cov_trace_", each) for each in after)


def test_a_32_bit_worker_outlasts_its_addresses(cli):
    maps_4_gigabytes = """
    for (volatile int at = 0, some = 100; at < 256; at++) {
      char *block = mmap(NULL, 1 << 24, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
      memset(block, 1, some);
      if (at % 8) munmap(block, 1 << 24);
    }"""
    includes = "#define _DEFAULT_SOURCE\n#include <string.h>\n#include <sys/mman.h>\n"
    once = f"static int is_done; if (!is_done++) {maps_4_gigabytes}"
    configure(includes + ADAPTER + NEGATE.replace("/* more */", once))
    result = cli("replay", negation(2), "--arch", "arm")
    assert result.code == 0, result.out + result.err


def test_a_record_holds_for_the_architecture_that_showed_it(cli):
    assumes = "out[0] = sizeof(size_t) == 8 ? out[0] : 7;"
    configure(ADAPTER + NEGATE.replace("/* more */", assumes))
    witness = negation(2).rename("witness.json")
    assert cli("replay", witness).code == 0
    assert cli("corpus", "add", witness, "--arch", "arm").code == 0
    (stored,) = Path("corpus").glob("*.json")
    assert json.loads(stored.read_text())["expect"][0]["arch"] == ["arm"]
    assert all(cli("gate", "--strict", *each).code == 0 for each in ([], ["--arch", "arm"]))
    configure(ADAPTER + NEGATE.replace("/* more */", "out[0] = 7;"))
    result = cli("gate")
    assert result.code == 1 and "with arm" in result.out


def test_a_32_bit_repro_holds_every_int64(cli):
    kernel = ADAPTER.replace("float32", "int64").replace("float", "int64_t")
    configure(
        kernel + NEGATE.replace("float", "int64_t").replace("-x[at]", "-(x[at] | 1)"), arch="arm"
    )
    save("case.json", case("aten.neg.default", self=tensor([2**60 + 2], "int64")))
    finding = only_finding(cli, "case.json")
    from opwitness.reports.repro.c_literals import placed_runs

    assert finding["kind"] == "value" and str(2**60 + 3) in finding["detail"]
    assert [*placed_runs(tensor([2**60 + 2], "int64"))] == [("OW_PUT_WIDE", 0, 1, [str(2**60 + 2)])]


@pytest.mark.parametrize(
    ("body", "kind", "said"),
    [
        ("for (volatile int on = 1; on;);", "hang", "did not return"),
        ("exit(3);", "crash", "exited with status 3"),
        ("abort();", "crash", "ABRT"),
        ("volatile int most = 2147483647; most += 1;", "memory", "signed integer overflow"),
    ],
)
def test_the_worker_in_c_reports_each_way_to_die(cli, body, kind, said):
    configure(ADAPTER + NEGATE.replace("/* more */", body), arch="arm")
    finding = only_finding(cli, negation(1), "--timeout", "0.2")
    assert finding["kind"] == kind and said in finding["detail"]


def test_an_illegal_instruction_names_the_option(cli):
    body = '__asm__ volatile("ptrue p0.b");'
    runner = "qemu-aarch64 -cpu cortex-a53"
    configure(
        ADAPTER + NEGATE.replace("/* more */", body), arch="aarch64", flags=SVE, runner=runner
    )
    wide = Case("aten.neg.default", ({"self": tensor([1])},), Plan(vector_bits=256))
    finding = only_finding(cli, save("case.json", wide))
    assert finding["kind"] == "crash" and "-cpu max" in finding["detail"]


@pytest.mark.parametrize("arch", ["aarch64", "arm"])
def test_the_bundled_kernels_pass_the_corpus(cli, arch):
    result = cli("gate", HOME / "corpus", "--target", "bundled", "--arch", arch, "--jobs", 1)
    assert result.code == 0 and "guard pages" in result.out, result.out + result.err


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("name", ["avx-maskload-neg", "avx2-gather-select"])
def test_a_vector_load_that_asan_misses_on_the_host(cli, compiler, name):
    source = OVERRUNS / f"x86/{name}.c"
    Path("opwitness.toml").write_text(f'[c]\ncompiler = "{compiler}"\n')
    (finding,) = fuzz(cli, "--target", f"c:{source}")["findings"]
    assert (finding["kind"], finding["site"]) == ("memory", marked_line(source))


def test_a_right_kernel_may_need_alignment_and_hand_its_memory_to_a_library(cli):
    body = """
      std::string text(100 + n, 'x');
      std::ostringstream(std::move(text)) << std::string(500, 'y');
      if (n >= 4) _mm_store_ps(out, _mm_load_ps(out));"""
    headers = "#include <immintrin.h>\n#include <sstream>\n"
    configure(headers + ADAPTER + NEGATE.replace("/* more */", body), "k.cpp", flags=["-std=c++20"])
    result = cli("fuzz", "--cases", 600, "--seed", 1, "--jobs", 1)
    assert result.code == 0 and "guard pages" in result.out, result.out + result.err
