"""A sanitizer's report names the true file, line and fault, and a report quotes that line."""

import json
import re
from pathlib import Path

import pytest

from c_projects import ADAPTER, NEGATE, configure
from opwitness.fuzz.ops.registry import all_ops
from opwitness.kernels_c.options import BuildOptions
from opwitness.model.causes import causes_of, group_names
from opwitness.oracles.startup import open_runner
from support import neg, read_run, unary_target

pytestmark = pytest.mark.thorough

COMPILERS = ["gcc", pytest.param("clang", marks=pytest.mark.extras)]
SHORT = ("--cases", "10", "--seed", "1", "--jobs", "1", "--no-history", "--out", "run")
OVERFLOW = NEGATE.replace("/* more */", "out[n] = 0; /* THE BUG */")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def problems(target, counts, **options):
    """The problem of a negation of each number of elements."""
    spec = all_ops()["aten.neg.default"].spec
    with open_runner(target, (), None, BuildOptions(**options)) as runner:
        return [runner.run(spec, [neg([1] * count)])[0].problems[0] for count in counts]


def marked_lines(cli, *arguments):
    result = cli("fuzz", *SHORT, *arguments)
    assert result.code == 1, result.out + result.err
    (file,) = Path("run/findings").glob("*/evidence.json")
    excerpts = json.loads(file.read_text())["source"]
    return {each["place"]: each["lines"][each["marked"] - each["first"]] for each in excerpts}


@pytest.mark.parametrize(
    ("name", "shown"), [("fast lookup.c",) * 2, ('é,"(x):\n.c', 'é,"(x):\\n.c')]
)
def test_an_excerpt_is_the_true_line_whatever_the_files_name_and_line_ends(cli, name, shown):
    write({name: f"\f\n/* \v \x85 \u2028 */\r\n{OVERFLOW}{ADAPTER}", "lookup.c": "//\n" * 20})
    lines = marked_lines(cli, "--target", f"c:{name}")
    assert list(lines) == [f"{shown}:7", f"{shown}:13"]
    assert "THE BUG" in lines[f"{shown}:7"] and "my_neg(" in lines[f"{shown}:13"]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_files_with_one_name_are_told_apart_even_in_a_copy_that_shares_the_cache(cli, compiler):
    other = "int unused(void) { return 0; }\n" + "//\n" * 9
    for home in ("first", "copy"):
        write({f"{home}/k.c": ADAPTER, f"{home}/a/k.c": other, f"{home}/b/k.c": OVERFLOW})
        sources = tuple(str(Path(home, each).resolve()) for each in "ab")
        (problem,) = problems(f"c:{home}/k.c", [1], compiler=compiler, sources=sources)
        assert [(each.place, each.file) for each in problem.lines] == [
            ("b/k.c:5", str(Path(home, "b/k.c").resolve())),
            (f"{home}/k.c:5", str(Path(home, "k.c").resolve())),
        ]


def test_a_refusal_in_python_quotes_its_own_file_and_not_a_namesake(cli):
    write({"my ops/k.py": "\f\ndef refuse():\n    raise ValueError('THE BUG')\n"})
    body = "import runpy; runpy.run_path(os.path.dirname(__file__) + '/my ops/k.py')['refuse']()"
    target = unary_target(body, supports="float32 contiguous static legal")
    assert "THE BUG" in marked_lines(cli, "--target", target)["k.py:3"]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_fault_in_the_users_header_is_at_its_own_line_and_keeps_its_recorded_site(cli, compiler):
    header = """\
#include <algorithm>
#include "opwitness_elements.h"
inline void helper(const OwTensor *x, float *out, int64_t n) {
  if (n == 1) out[n] = 0;
  if (n == 2) out[0] = ow_load(x, n);
  if (n == 3) std::fill(out, out + n + 1, 1.5f);
}
"""
    source = re.sub(r"my_neg\(OW_DATA\(const float, x\)", "helper(x", ADAPTER)
    write({"deep/helper.h": header, "k.cpp": f'#include "deep/helper.h"\n{source}'})
    found = [each.symptom for each in problems("c:k.cpp", [1, 2, 3], compiler=compiler)]
    assert [each.site for each in found] == ["helper.h:4", "helper.h:5", "helper.h:6"]
    assert {each.stable_site for each in found} == {"adapter"}


def test_every_included_file_counts_in_the_lines_reached(cli):
    names = ("near.c", "a/k.h", "b/k.h", "a/part.inc", "../outside.cpp")
    write({"main/k.c": ""})
    for at, name in enumerate(names):
        never = f"if (*n < 0)\n    *n = {at}; /* never */"
        write({f"main/{name}": f"static void f{at}(volatile int64_t *n) {{\n  {never}\n}}\n"})
    calls = "".join(f"f{at}(&count); " for at in range(len(names)))
    source = NEGATE.replace("/* more */", f"volatile int64_t count = n; {calls}")
    includes = "".join(f'#include "{name}"\n' for name in names)
    configure(f"#include <stdint.h>\n{includes}{source}{ADAPTER}", file="main/k.c")
    assert cli("fuzz", *SHORT).code == 0
    lines = read_run("run")["lines"]
    assert set(lines) == {"k.c", "near.c", "a/k.h", "b/k.h", "part.inc", "outside.cpp"}
    for at, name in enumerate(("near.c", "a/k.h", "b/k.h", "part.inc", "outside.cpp")):
        assert lines[name]["missed"] == {"3": f"*n = {at}; /* never */"}


FAULTS = {
    "free(p); free(p);": "double-free",
    "free(p + 1);": "bad-free of an address that malloc did not return",
    "delete[] p;": "alloc-dealloc-mismatch (malloc vs operator delete [])",
    "memcpy(p, p + 1, n);": "memcpy-param-overlap",
    "p = new char[n << 50];": "out-of-memory on too large an allocation",
    "memset(p, 0, -n);": "negative-size-param (size=-6)",
    "free(p); *p = 1;": "heap-use-after-free on a write of 1 bytes",
    "p = 0; free((void *)malloc_usable_size((char *)out + 4));": (
        "malloc_usable_size of an address that malloc did not return"
    ),
}


@pytest.mark.parametrize("compiler", COMPILERS)
def test_each_of_asans_headlines_says_what_went_wrong(cli, compiler):
    cases = "".join(f"  if (n == {n}) {{ {code} }}\n" for n, code in enumerate(FAULTS, 1))
    body = f"char *volatile p = (char *)malloc(64);\n{cases}"
    source = "#include <malloc.h>\n#include <string.h>\n" + NEGATE.replace("/* more */", body)
    write({"k.cpp": source.replace("int64_t n)", "volatile int64_t n)") + ADAPTER})
    found = problems("c:k.cpp", range(1, len(FAULTS) + 1), compiler=compiler)
    assert [each.detail for each in found] == [
        f"AddressSanitizer: {words} at k.cpp:{line}"
        for line, words in enumerate(FAULTS.values(), 8)
    ]
    assert "It was freed\n  in my_neg" in found[0].log and "allocated" in found[0].log


def test_any_exception_refuses_a_call(cli):
    body = 'if (n == 1) throw 7;\n  if (n == 2) throw "two";\n  struct Own {}; throw Own();'
    write({"k.cpp": NEGATE.replace("/* more */", body) + ADAPTER})
    found = problems("c:k.cpp", [1, 2, 3])
    assert [(each.symptom.kind, each.symptom.site) for each in found] == [
        ("rejects-valid", f"k.cpp:{line}") for line in (5, 6, 7)
    ]
    assert "no std::exception" in found[0].detail and "two" in found[1].detail


POINTERS = """\
#include <stdint.h>
#include <stdlib.h>
static const float *volatile bias;
static float first(const float *values) { return *values; }
static volatile float *scratch(void) { volatile size_t size = 4; return malloc(size); }
void my_neg(const float *x, float *out, int64_t n) {
  volatile float *one = scratch();
  volatile float *other = scratch();
  if (n == 1) out[0] = bias[0];
  if (n == 2) out[0] = bias[n * 4096];
  if (n == 3) out[0] = first(bias);
  if (n == 4) one[n] = 0;
  if (n == 5) out[0] = one[n];
  if (n == 6) other[n] = 0;
  if (n == 7) out[n] = 0;
  if (n == 8) out[0] = x[n];
  if (n == 9) out[0] = x[n << 56];
}
"""


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_faults_of_one_bad_pointer_are_one_defect(cli, compiler):
    configure(POINTERS + ADAPTER, compiler=compiler)
    found = problems("c:k.c", range(1, 10), compiler=compiler)
    one, other = (f"k.c:5, from k.c:{line}" for line in (7, 8))
    assert [each.symptom.pointer for each in found] == [*["null"] * 3, one, one, other, *[None] * 3]
    assert all("null pointer" in each.detail for each in found[:3])
    # Those at other lines of one function share a group in any case, so take one from elsewhere.
    plain, helper, overflow = (causes_of(found[at].symptom, {}) for at in (0, 2, 6))
    assert len(set(group_names([plain, helper]))) == 1
    assert len(set(group_names([helper, overflow]))) == 2
