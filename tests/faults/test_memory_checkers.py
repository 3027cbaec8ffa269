"""A C target's memory is checked however its code is linked, on buffers that are aligned."""

import json
from pathlib import Path

import pytest

from c_projects import ADAPTER, NEGATE, compile_c, configure, negation, only_finding
from opwitness.system import extras
from support import read_run, script_fails

pytestmark = pytest.mark.thorough

OVERRUN = NEGATE.replace("/* more */", "out[n] = 0;")
OVER_READ = NEGATE.replace("/* more */", "volatile float past = x[n]; (void)past;")
OWN_OVERFLOW = NEGATE.replace("/* more */", "((volatile char *)malloc(n))[n] = 0;")
NEEDS_ALIGNMENT = NEGATE.replace("/* more */", "if (((uintptr_t)x | (uintptr_t)out) % 64) abort();")


def searched(cli):
    result = cli("fuzz", "--cases", 100, "--seed", 1, "--jobs", 1, "--out", "run")
    assert result.code == 1, result.err
    (finding,) = read_run("run")["findings"]
    return finding, Path("run", finding["repro"])


def test_sources_stay_sanitized_beside_a_plain_library(cli):
    compile_c("int unrelated(void) { return 0; }", "libother.so")
    configure(ADAPTER + OWN_OVERFLOW, link=["libother.so"])
    assert "AddressSanitizer: heap-buffer-overflow" in only_finding(cli, negation(3))["detail"]


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("libneg.so", {"link": ["-L.", "-lneg"]}),
        ("libneg.a", {"link": ["-L.", "-Wl,-l:libneg.a"]}),
        ("libneg.a", {"flags": ["-L.", "-lneg"]}),
        ("neg.o", {"link": ["neg.o"]}),
    ],
    ids=["-l", "-Wl", "flags", "object"],
)
def test_plain_code_gets_guard_pages_however_it_is_linked(cli, file, options):
    compile_c(OVER_READ, file)
    configure(ADAPTER, **options)
    detail = only_finding(cli, negation(5))["detail"]
    assert detail.startswith("went past the end of input 0 at ") and detail.endswith("neg.c:5")


def test_a_plain_dependency_of_an_instrumented_library_gets_guard_pages(cli):
    compile_c(OVERRUN.replace("my_neg", "inner"), "libinner.so")
    outer = "void inner(); void my_neg(void *x, void *out, long n) { inner(x, out, n); }"
    compile_c(outer, "libouter.so", "-fsanitize=address", "-L.", "-linner", "-Wl,-rpath,$ORIGIN")
    configure(ADAPTER, link=["libouter.so"])
    finding, repro = searched(cli)
    assert finding["kind"] == "memory" and script_fails(repro)
    compile_c(NEGATE.replace("my_neg", "inner"), "libinner.so")
    assert not script_fails(repro)


def test_an_instrumented_library_beside_a_plain_one_keeps_its_lines(cli):
    compile_c("int unrelated(void) { return 0; }", "libother.so")
    compile_c(OVERRUN, "libneg.so", "-fsanitize=address")
    configure(ADAPTER, link=["libother.so", "libneg.so"])
    finding = only_finding(cli, negation(3))
    assert "heap-buffer-overflow" in finding["detail"] and finding["site"].startswith("libneg.c:")


@pytest.mark.parametrize(
    ("options", "checker"),
    [
        ({}, "ASan and UBSan"),
        ({"link": ["other.o"]}, "ASan, UBSan and guard pages"),
        ({"flags": ["-fno-sanitize=address"]}, "UBSan and guard pages"),
    ],
)
def test_only_checkers_that_caught_a_planted_fault_are_named(cli, monkeypatch, options, checker):
    compile_c("int unrelated(void) { return 0; }", "other.o")
    configure(ADAPTER + NEGATE, **options)
    monkeypatch.setattr(extras, "EXTRAS", {})  # Loading them all takes long.
    checks = json.loads(cli("doctor", "--json").out)["checks"]
    assert any(row["detail"].endswith(f"memory is checked by {checker}") for row in checks)


@pytest.mark.parametrize("form", ["source", "linked", "prebuilt"])
def test_a_kernel_may_rely_on_alignment(cli, form):
    compile_c(NEEDS_ALIGNMENT if form == "linked" else ADAPTER + NEEDS_ALIGNMENT, "libk.so")
    if form == "linked":
        configure(ADAPTER, link=["libk.so"])
    else:
        configure(ADAPTER + NEEDS_ALIGNMENT)
    target = "c:libk.so" if form == "prebuilt" else "c:k.c"
    result = cli("replay", negation(1), negation(5), negation(16), "--target", target)
    assert result.code == 0, result.out


@pytest.mark.parametrize(("slip", "count"), [("out[n] = 0;", 5), ("*(volatile float *)&x[n];", 16)])
def test_a_kernel_that_relies_on_alignment_is_still_checked(cli, slip, count):
    compile_c(ADAPTER + NEEDS_ALIGNMENT.replace("abort();", f"abort(); {slip}"), "libk.so")
    finding = only_finding(cli, negation(count), "--target", "c:libk.so")
    assert finding["kind"] == "memory" and "past the end" in finding["detail"]


def test_a_repro_sees_an_over_read_and_keeps_the_alignment(cli):
    compile_c(ADAPTER + OVER_READ, "libk.so")
    Path("opwitness.toml").write_text('target = "c:libk.so"')
    _, repro = searched(cli)
    assert script_fails(repro)
    compile_c(ADAPTER + NEEDS_ALIGNMENT, "libk.so")
    assert not script_fails(repro)


def test_a_library_is_judged_on_its_first_answer(cli):
    once = "static int calls; if (calls++ == 0) out[0] = 42;"
    compile_c(NEGATE.replace("/* more */", once), "libneg.so")
    configure(ADAPTER, link=["libneg.so"])
    assert only_finding(cli, negation(3))["kind"] == "value"
