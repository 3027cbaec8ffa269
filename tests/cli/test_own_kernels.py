"""`init`, `doctor`, and `--target c:PATH` in all its forms."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from opwitness.errors import OpwitnessError
from opwitness.fuzz.ops.inferred.plain_calls import plain_calls
from opwitness.fuzz.ops.registry import all_ops
from opwitness.kernels_c.build import INCLUDE
from opwitness.model.supported import parse_supported
from opwitness.reports.repro.adapter import adapter_source
from support import COMMAND, EMBEDDING, EXAMPLES, case, longs, read_run, save, script_fails, tensor

BUGGY = (EXAMPLES / "c_kernel" / "embedding.c").read_text()
CORRECT = BUGGY.replace("lane < column + 4", "lane < column + 4 && lane < columns")
CLANG = pytest.param("clang", marks=pytest.mark.extras)


def kernel_findings(cli, *flags, out="run"):
    result = cli("fuzz", "--cases", 200, "--seed", 1, "--jobs", 1, "--out", out, *flags)
    assert result.code in (0, 1), result.err
    return [each for each in read_run(out)["findings"] if each["path"] == "kernel"]


def library(source, *flags, compiler="gcc", name="lib k.so"):
    command = [compiler, "-shared", "-fPIC", "-gdwarf-4", f"-I{INCLUDE}", *flags, "-x", "c", "-"]
    subprocess.run([*command, "-o", name], input=source.encode(), check=True)
    return f"c:{name}"


@pytest.mark.thorough
def test_from_init_to_a_sanitizers_finding_by_editing_one_file(cli):
    assert cli("init", "relu").code == 0
    adapter = Path("kernels/relu.c")
    blank = adapter.read_text()
    loop = "for (int64_t n = 0; n <= output_count; n++) output[n] = self[n] < 0 ? 0 : self[n];"
    adapter.write_text(blank.replace("(void)self,", f"{loop}\n  (void)self,"))
    (finding,) = kernel_findings(cli)
    assert (finding["kind"], finding["elements"]) == ("memory", 1)
    assert finding["site"].startswith("relu.c:") and script_fails(Path("run", finding["repro"]))
    assert cli("gate").code == 1

    adapter.write_text(adapter.read_text().replace("<= output_count", "< output_count"))
    assert not script_fails(Path("run", finding["repro"]))
    assert "kept kernels/relu.c" in cli("init", "relu").out
    assert cli("gate").code == 0
    assert kernel_findings(cli, out="again") == []
    tally = read_run("again")["ops"]["aten.relu.default"]
    assert tally["compared"] == tally["cases"]


@pytest.mark.parametrize(
    "name",
    [
        "aten.cat.default",
        "aten.convolution.default",
        "aten.split_with_sizes.default",
        "aten.add_.Tensor",
        "aten.clamp.default",
        "aten.full.default",
        "aten._embedding_bag.default",
        "opwitness.quantize_fp8_rowwise.default",
    ],
)
def test_an_adapter_compiles_cleanly_and_supports_its_own_corpus(pytorch, name):
    op = all_ops()[name]
    calls = plain_calls(pytorch, op)
    source = adapter_source(op.schema, *calls[0])
    for language in ("c", "c++"):
        flags = ["-fsyntax-only", "-Wall", "-Wextra", "-Werror", f"-I{INCLUDE}", "-x", language]
        subprocess.run(["gcc", *flags, "-"], input=source.encode(), check=True)
    supported = parse_supported(re.findall(r'"([^"]*legal)"', source)[-1], name)
    assert all(supported.admits(each.case) for each in calls)


@pytest.mark.thorough
@pytest.mark.parametrize("compiler", ["gcc", CLANG])
def test_cpp_with_its_own_build_options_in_a_folder_with_spaces(cli, compiler):
    home = Path("my project")
    for folder in ("src", "inc", "lib"):
        (home / folder).mkdir(parents=True)
    (home / "inc/width.h").write_text('extern "C" long width(void);\n')
    (home / "lib/width.c").write_text("long width(void) { return WIDTH; }\n")
    check = 'if (count > 100) throw std::runtime_error("too many");\n  for (int64_t n = 0;'
    source = BUGGY.replace("column + 4;", "column + width();").replace("for (int64_t n = 0;", check)
    (home / "src/k.cpp").write_text(f'#include <stdexcept>\n#include "width.h"\n{source}')
    Path("opwitness.toml").write_text(
        f'target = "c:my project/src"\n[c]\ncompiler = "{compiler}"\ninclude = "my project/inc"\n'
        'sources = ["my project/lib"]\ndefines = { WIDTH = 4 }\nflags = "-std=c++20 -O0"\n'
    )
    (memory,) = [each for each in kernel_findings(cli) if each["kind"] == "memory"]
    assert memory["site"] == "k.cpp:13" and script_fails(Path("run", memory["repro"]))
    long = case(EMBEDDING, weight=tensor([[1, 2, 3, 4]]), indices=longs([0] * 101))
    (refusal,) = cli("replay", save("long.json", long), "--json").findings
    assert refusal["kind"] == "rejects-valid" and "too many" in refusal["detail"]
    fixed = (home / "src/k.cpp").read_text().replace("width();", "width() && lane < columns;")
    (home / "src/k.cpp").write_text(fixed)
    assert not script_fails(Path("run", memory["repro"]))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("compiler", "flags", "site"),
    [
        ("gcc", ["-Wl,-Bsymbolic", "-fvisibility=hidden"], None),
        ("gcc", ["-fsanitize=address"], ":10"),
        pytest.param("clang", ["-fsanitize=address"], ":10", marks=pytest.mark.extras),
    ],
)
def test_a_prebuilt_library_is_checked_as_well_as_it_can_be(cli, compiler, flags, site):
    target = library(BUGGY, *flags, compiler=compiler)
    (finding,) = kernel_findings(cli, "--target", target)
    assert (finding["kind"], finding["elements"]) == ("memory", 2)
    assert finding["site"].endswith(site) if site else "past the end" in finding["detail"]
    repro = Path("run", finding["repro"])
    assert script_fails(repro)
    library(CORRECT, *flags, compiler=compiler)
    assert not script_fails(repro)


@pytest.mark.thorough
def test_an_adapter_may_link_a_library_without_asan(cli):
    kernel, _, rest = BUGGY.replace("static void", "void").partition("static OwStatus")
    library(kernel.replace('"opwitness.h"', "<stdint.h>"), name="libk.so")
    Path("a.c").write_text(f"{kernel[: kernel.index(') {') + 1]};\nstatic OwStatus{rest}")
    Path("opwitness.toml").write_text('target = "c:a.c"\nc.link = ["libk.so"]\n')
    (finding,) = kernel_findings(cli)
    assert finding["kind"] == "memory" and script_fails(Path("run", finding["repro"]))
    fixed = kernel.replace("column + 4", "column + 4 && lane < columns")
    library(fixed.replace('"opwitness.h"', "<stdint.h>"), name="libk.so")
    assert not script_fails(Path("run", finding["repro"]))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("int answer = 42;", "lacks the symbol ow_kernels"),
        ("void *ow_kernels; int ow_interface_version = 9;", "has interface version 9"),
        (CORRECT.replace("  return OW_OK", "  int gone(void); return gone()"), "symbol: gone"),
    ],
    ids=["no adapter", "another version", "a missing symbol"],
)
def test_a_library_that_cannot_be_used_says_why(cli, source, cause):
    result = cli("ops", "--target", library(source))
    assert result.code == 2 and cause in result.err and "Traceback" not in result.err


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("return OW_OK;", "return oops;", "k.c:20:10: error"),
        ("contiguous", "contigous", "did you mean 'contiguous'"),
        ("indices=", "index=", "has no argument 'index'"),
        ("float32", "float33", "unknown dtype"),
    ],
)
def test_a_mistake_in_an_adapter_is_named(cli, old, new, cause):
    Path("k.c").write_text(CORRECT.replace(old, new))
    result = cli("ops", "--target", "c:k.c")
    assert result.code == 2 and cause in result.err


@pytest.mark.thorough
def test_a_kernel_that_prints_forks_exits_or_spins_disturbs_nothing(cli):
    mischief = """
      puts("{chatter}"), fflush(stdout);
      if (ow_numel(indices) == 2 && fork() == 0) return OW_OK;
      if (ow_numel(indices) == 3) exit(0);
      if (ow_numel(indices) == 4) for (;;) pause();
      lookup(OW"""
    includes = "#include <stdlib.h>\n#include <unistd.h>\n"
    Path("k.c").write_text(includes + CORRECT.replace("lookup(OW", mischief))
    for count in (1, 2, 3, 4):
        save(
            f"corpus/{count}.json",
            case(EMBEDDING, weight=tensor([[1]]), indices=longs([0] * count)),
        )
    result = cli("gate", "--target", "c:k.c", "--timeout", 0.5, "--json")
    rows = json.loads(result.out)["cases"]
    assert [row["status"] for row in rows] == ["passed", "passed", "failed", "failed"]
    assert "exited with status 0" in rows[2]["details"][0] and "hang" in rows[3]["details"][0]


def test_supported_inputs_read_as_people_type_them():
    supported = parse_supported(
        " Half, torch.float32  indices = long,int32 channels_last legal", "op"
    )
    assert supported.dtypes == ("float16", "float32")
    assert supported.named == {"indices": ("int64", "int32")}
    assert (supported.layouts, supported.is_trusting, supported.is_static) == (
        ("channels-last",),
        True,
        False,
    )
    with pytest.raises(OpwitnessError, match="a layout, and not a dtype"):
        parse_supported("self=float32,contiguous", "op")


@pytest.mark.extras
def test_doctor_passes_here_and_says_how_to_fix_a_compiler(tmp_path):
    def doctor(*command):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return result.returncode, {row["name"]: row for row in json.loads(result.stdout)["checks"]}

    code, rows = doctor(*COMMAND, "doctor", "--json")
    assert code == 0 and {row["status"] for row in rows.values()} == {"ok"}
    code, rows = doctor("env", "CC=no-such-cc", *COMMAND, "doctor", "--json")
    assert code == 2 and "apt-get install gcc" in rows["C compiler"]["detail"]
