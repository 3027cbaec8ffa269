from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from opwitness.kernels_c import stacks
from opwitness.kernels_c.sanitizer_log import parse_report
from opwitness.kernels_c.source_files import SourceFiles
from opwitness.kernels_c.stacks import Frame, Symbolizer, blamed_site

OVERFLOW = """\
the kernel printed this
==7==ERROR: AddressSanitizer: heap-buffer-overflow on address 0x6020 at pc 0x7f01 bp 0x7f sp 0x7f
READ of size 4 at 0x602000000014 thread T0
    #0 0x7f0000001234  (/my cache/lib.so+0x1234)
    #1 0x7f0000005678  (/my cache/lib.so+0x5678)

0x602000000014 is located 0 bytes to the right of 4-byte region
allocated by thread T0 here:
    #0 0x7f00000b89cf  (/usr/lib/libasan.so.8+0xb89cf)
"""


def test_overflow_keeps_only_the_faulting_stack():
    report = parse_report(OVERFLOW)
    assert report.is_memory_error
    assert report.summary == "AddressSanitizer: heap-buffer-overflow on a read of 4 bytes"
    assert report.frames == (("/my cache/lib.so", "0x1234"), ("/my cache/lib.so", "0x5678"))


def test_undefined_behaviour():
    report = parse_report("./k.c:3:9: runtime error: signed integer overflow: 1 + 2\n")
    assert report.summary == "UndefinedBehaviorSanitizer: signed integer overflow: 1 + 2"


def test_an_abort_is_not_a_memory_error():
    assert not parse_report("==1==ERROR: AddressSanitizer: ABRT on unknown address").is_memory_error


def test_a_headline_that_is_not_known_loses_only_its_addresses():
    words = "AddressSanitizer: invalid alignment requested in aligned_alloc: 3"
    assert parse_report(f"==1==ERROR: {words} on 0x10 (thread T0)").summary == words


def test_the_site_is_the_kernels_line_and_not_a_helpers():
    stack = [
        Frame("ow_load", "opwitness_elements.h:9", is_support=True),
        Frame("run", "k.c:4"),
        Frame("op", "k.c:8"),
    ]
    assert blamed_site(stack)[:2] == ("k.c:4", "run")


def test_a_stack_that_runs_out_in_our_tracing_is_blamed_on_the_kernel(monkeypatch):
    frames = (("compare_reals", "trace.c", "90"), ("work", "k.c", "5"), ("relu", "k.c", "8"))
    monkeypatch.setattr(stacks, "_symbolize", lambda *_: frames)
    library = Path("lib.so")
    stack = Symbolizer(library, [library], SourceFiles()).stack([("lib.so", "0x1")])
    assert blamed_site(stack)[:2] == ("k.c:5", "work")


@given(st.integers(0, len(OVERFLOW)), st.text(max_size=20))
def test_a_damaged_log_is_still_read(cut, noise):
    report = parse_report(OVERFLOW[:cut] + noise)
    assert (report is not None) or cut < OVERFLOW.index("heap") + 1


PIECES = [
    *OVERFLOW.split(" "),
    *("\n", " ", "ERROR: guard: ", ": runtime error: ", "#0 0x1 (", "+0x", ")", "9" * 5000, "\0"),
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=60).map("".join))
def test_whatever_a_kernel_prints_gives_a_short_report_or_none(log):
    if report := parse_report(log):
        assert "\n" not in report.summary and len(report.summary) <= 400
        assert all(offset in log for _, offset in report.frames)


@given(st.text().filter(lambda text: "ERROR" not in text))
def test_what_was_printed_before_a_report_does_not_change_it(printed):
    assert parse_report(f"{printed}\n{OVERFLOW}") == parse_report(OVERFLOW)


def test_a_log_that_is_all_blank_lines_or_brackets_is_read():
    assert parse_report(OVERFLOW.partition("READ")[0] + "\n" * 16_000 + "#0 0x1 " + "(" * 8000)
