"""A C or C++ defect's site has a function, which no compiler and no moved line changes."""

from pathlib import Path

import pytest

from c_projects import compile_c
from opwitness.fuzz.ops.registry import all_ops
from opwitness.kernels_c.function_names import bare_name
from opwitness.kernels_c.options import BuildOptions
from opwitness.oracles.startup import open_runner
from support import case, tensor

SOURCE = """\
#include <stdexcept>
#include "opwitness.h"
namespace { namespace mine {
template <typename T> static T peek(const T *x, int64_t n) { return *(volatile const T *)&x[n]; }
struct Checker {
  OwStatus check(OwCall *call, int64_t n) const { OW_REQUIRE(call, n != 2, "two"); return OW_OK; }
};
static void insist(int64_t n) { if (n == 3) throw std::runtime_error("three"); }
__attribute__((noinline)) float visit(const float *x, int64_t n) {
  return [&] { return *(volatile const float *)&x[n]; }();
}
} }
static OwStatus adapter(OwCall *call) {
  const float *x = OW_DATA(const float, call->args[0].tensor);
  const int64_t n = ow_numel(call->args[0].tensor);
  if (n == 1) mine::peek(x, n);
  OW_TRY(mine::Checker().check(call, n));
  mine::insist(n);
  if (n == 4) OW_DATA(float, &call->outputs[0].tensor)[0] = mine::visit(x, n);
  return [&]() -> OwStatus { OW_REQUIRE(call, n != 5, "five"); return OW_OK; }();
}
OW_KERNEL_FOR("aten.neg.default", adapter, "float32 contiguous static legal")
"""


def sites(target, counts, compiler=""):
    op = all_ops()["aten.neg.default"]
    with open_runner(target, (), None, BuildOptions(compiler)) as runner:
        for count in counts:
            (verdict,) = runner.run(op.spec, [case(op.name, self=tensor([1] * count))])
            yield verdict.problems[0].symptom.site, verdict.problems[0].symptom.function


@pytest.mark.thorough
@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=pytest.mark.extras)])
def test_faults_refusals_and_exceptions_name_their_function(cli, compiler):
    Path("k.cpp").write_text(SOURCE)
    assert list(sites("c:k.cpp", range(1, 6), compiler)) == [
        ("k.cpp:4", "peek"),
        ("k.cpp:6", "check"),
        ("k.cpp:8", "insist"),
        ("k.cpp:10", "visit"),
        ("k.cpp:20", "adapter"),
    ]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("flags", "function"), [([], "refuse"), (["-Dow_refusing_function=unknown_to_us"], None)]
)
def test_a_prebuilt_library_names_its_function_if_its_header_did(cli, flags, function):
    refusal = 'static OwStatus refuse(OwCall *call) { OW_REQUIRE(call, 0, "no"); return OW_OK; }'
    source = f'#include "opwitness.h"\n{refusal}\nOW_KERNEL("aten.neg.default", refuse)'
    compile_c(source, "libk.so", *flags)
    assert list(sites("c:libk.so", [1])) == [("libk.c:2", function)]


@pytest.mark.parametrize(
    ("signature", "name"),
    [
        ("pool.constprop.0", "pool"),
        ("pool._omp_fn.1", "pool"),
        ("float* ns::(anonymous namespace)::pool<std::pair<int, int> >(int) [clone .cold]", "pool"),
        ("OwStatus {anonymous}::Op<T>::run(OwCall*) [with T = float]", "run"),
        ("pool(OwCall*)::<lambda()>", "pool"),
        ("auto pool(OwCall *)::(anonymous class)::operator()() const", "pool"),
        ("operator()", None),
        ("Functor::operator<(int)", None),
        (".omp_outlined._debug__", None),
        ("??", None),
    ],
)
def test_names_are_bare(signature, name):
    assert bare_name(signature) == name
