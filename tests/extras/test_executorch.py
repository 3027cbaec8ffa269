"""The real wheel, and a build of one's own with ASan."""

import itertools
import json
import math
import subprocess
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from opwitness.cli.session import repro_context
from opwitness.fuzz.ops.case_files import read_case
from opwitness.fuzz.ops.registry import all_ops
from opwitness.fuzz.triage.witness import findings_in
from opwitness.kernels_c import toolchain
from opwitness.kernels_c.executorch import stack
from opwitness.kernels_c.executorch.installation import find_installation
from opwitness.model.tensor import channels_last_spec
from opwitness.oracles.startup import open_runner
from opwitness.reports.repro.python import python_repro
from support import CORPUS, case, longs, read_run, save, save_repro, script_fails, symptoms, tensor

pytestmark = pytest.mark.extras


@pytest.fixture(scope="module")
def wheel():
    with open_runner("executorch", (), None) as runner:
        yield runner


def verdict_on(runner, given_case):
    return runner.run(all_ops()[given_case.op].spec, [given_case])[0]


def test_every_aten_and_quantized_kernel_is_fuzzed(cli):
    listed = json.loads(cli("ops", "--target", "executorch", "--json").out)
    assert len(listed["ops"]) > 220
    judged = [name for name in listed["left_out"] if name.startswith(("aten", "quantized"))]
    assert judged == ["aten::sym_numel", "aten::sym_size.int"]


def test_the_corpus_passes_and_its_recorded_defects_are_there(cli):
    result = cli("gate", CORPUS, "--target", "executorch", "--json")
    rows = json.loads(result.out)["cases"]
    assert result.code == 0, [row for row in rows if row["status"] == "failed"]
    own = [row["status"] for row in rows if Path(row["case"]).parent.name == "executorch"]
    # A few depend on the CPU, or on what a wild access happens to hit.
    assert own.count("known") > 0.97 * len(own) > 200


@pytest.mark.parametrize("name", ["slice_scatter--kernel-value", "remainder-Tensor--kernel-value"])
def test_a_cpp_repro_sees_the_very_value_that_the_fuzzer_did(wheel, name, tmp_path):
    stored = read_case(CORPUS / "executorch" / f"{name}.json")
    findings = findings_in(wheel, all_ops()[stored.case.op], stored.case)[1]
    (finding,) = [each for each in findings if each.under_test]
    check, setting = finding.problem.assertion, repro_context(wheel, ())
    for expected, fails in ((check.expected, True), (check.got, False)):
        problem = replace(finding.problem, assertion=replace(check, expected=expected))
        (tmp_path / "repro.py").write_text(python_repro(replace(finding, problem=problem), setting))
        assert script_fails(tmp_path / "repro.py") == fails


@pytest.mark.parametrize(
    "given_case",
    [
        case("aten.neg.default", self=tensor([[1, 2], [3, 4]], strides=(1, 2))),
        case("aten.gather.default", self=tensor([1]), dim=0, index=tensor([0], "int32")),
        case("aten._log_softmax.default", self=tensor([1], "float64"), dim=0, half_to_float=False),
    ],
    ids=["a layout that is no dim order", "a dtype, in words", "a dtype, without a word"],
)
def test_a_clean_refusal_is_unsupported(wheel, given_case):
    verdict = verdict_on(wheel, given_case)
    assert (verdict.unsupported, verdict.problems) == (True, ())


def test_an_abort_is_a_crash_only_on_a_legal_call(wheel):
    def lookup(indices):
        return case(
            "quantized_decomposed.embedding_byte.default",
            weight=tensor([[1, 2]], "int8"),
            weight_scales=tensor([1]),
            weight_zero_points=None,
            weight_quant_min=-128,
            weight_quant_max=127,
            indices=indices,
        )

    illegal = verdict_on(wheel, lookup(longs([1])))
    assert (illegal.rule, illegal.rule_checked, illegal.problems) == ("indices-in-range", True, ())
    (problem,) = verdict_on(wheel, lookup(tensor([0], "int32"))).problems
    assert (problem.symptom.kind, problem.symptom.site[:17]) == ("crash", "op_embedding.cpp:")
    assert "only Long is supported" in problem.log


def test_outputs_at_an_upper_bound_are_reused(wheel):
    calls = ({"self": tensor(range(size))} for size in (3, 0, 5, 1))
    verdict = verdict_on(wheel, case("aten.neg.default", *calls))
    assert (verdict.compared, verdict.problems) == (True, ())


def test_a_kernel_that_needs_the_temp_allocator(wheel):
    assert verdict_on(wheel, case("aten.topk.default", self=tensor([1, 3, 2]), k=2)).compared


def test_the_quantized_embedding_defects_are_found_from_scratch(cli):
    flags = ["--target", "executorch", "--cases", 5000, "--seed", 1, "--out", "run"]
    assert cli("fuzz", "embedding_4bit", *flags).code == 1
    findings = read_run("run")["findings"]

    def found(path, kind, words):
        return [
            each
            for each in findings
            if (each["path"], each["kind"]) == (path, kind)
            and words in each["trigger"] + each["log"]
        ]

    wanted = [
        found("kernel", "crash", "zero points scalar type"),
        found("kernel", "accepts-invalid", "weight-zero-points-dtype"),
        found("kernel", "memory", "planned"),
        found("kernel", "memory", "indices-in-range"),
        found("fake", "dtype", "float16"),
    ]
    assert all(each and each[0]["blocking"] for each in wanted)
    assert all(script_fails(Path("run", each[0]["repro"])) for each in wanted)
    assert "embedding_4bit_outf(context_, weight" in Path("run", wanted[3][0]["test"]).read_text()
    assert "**WRONG**" in Path("run/report.md").read_text()


NEGATE = """\
#include <executorch/runtime/kernel/kernel_includes.h>
#include <executorch/runtime/kernel/operator_registry.h>
using namespace executorch::runtime;
static void negate(KernelRuntimeContext& context, Span<EValue*> stack) {
  auto &in = stack[0]->toTensor(), &out = stack[1]->toTensor();
  const auto single = executorch::aten::ScalarType::Float;
  ET_KERNEL_CHECK(context, in.dtype() == single && out.dtype() == single, InvalidArgument, );
  ET_KERNEL_CHECK(context, resize_tensor(out, in.sizes()) == Error::Ok, InvalidArgument, );
  float *copy = new float[in.numel()], *from = in.mutable_data_ptr<float>();
  for (ssize_t at = 0; at < in.numel() + SLIP; at++) copy[at] = 0;
  for (int at = 0; at < in.numel(); at++) out.mutable_data_ptr<float>()[at] = copy[at] - from[at];
  delete[] copy;
}
static const Error registered = register_kernel(Kernel("aten::neg.out", negate));
static const Error keyed = register_kernel(Kernel("aten::abs.out", KernelKey("v1/6;0"), negate));
"""


def own_build(folder, slip):
    installation = find_installation(None)
    (folder / "lib").mkdir(parents=True, exist_ok=True)
    for link, original in (
        ("include", installation.include),
        ("lib/libexecutorch.so", installation.libraries[0]),
    ):
        if not (folder / link).exists():
            (folder / link).symlink_to(original)
    (folder / "negate.cpp").write_text(NEGATE)
    arguments = installation.command("negate.cpp")
    flags = ["-shared", "-fPIC", "-g", "-fsanitize=address", f"-DSLIP={slip}"]
    command = [*toolchain.cxx_compiler(), *flags, *arguments[: arguments.index("negate.cpp") + 1]]
    subprocess.run([*command, "-o", "lib/libmy_kernels.so"], cwd=folder, check=True)
    return f"executorch:{folder}"


def test_a_build_with_asan_gives_the_file_and_line(cli):
    target = own_build(Path("my build"), "(in.numel() == 3)")
    assert cli("fuzz", "--target", target, "--cases", 1000, "--seed", 1, "--out", "run").code == 1
    (finding,) = [each for each in read_run("run")["findings"] if each["kind"] == "memory"]
    assert (finding["site"], finding["elements"]) == ("negate.cpp:10", 3)
    assert read_run("run")["versions"]["executorch"].startswith("build ")
    assert "aten.abs.default" not in read_run("run")["ops"]  # Its kernel has only a key.
    assert script_fails(Path("run", finding["repro"]))
    own_build(Path("my build"), "0")
    assert not script_fails(Path("run", finding["repro"]))


def test_a_folder_that_is_no_build(cli):
    result = cli(
        "replay",
        save("a.json", case("aten.neg.default", self=longs([1]))),
        "--target",
        "executorch:.",
    )
    assert result.code == 2
    assert "has no lib/libexecutorch.so" in result.err and "1.5.1" in result.err


def test_the_packages_own_fake_kernels_are_judged_only_under_its_target(wheel, bundled):
    given_case = case(
        "quantized_decomposed.embedding_2bit.default",
        weight=tensor([[1]], "uint8"),
        weight_scales=tensor([1], "float16"),
        weight_zero_points=None,
        weight_quant_min=-2,
        weight_quant_max=1,
        indices=longs([0]),
    )
    assert symptoms(wheel, given_case, "fake") == {"dtype"}
    assert symptoms(bundled, given_case) == set()


def channels_last(*shape):
    values = np.arange(math.prod(shape)).reshape(shape)
    return tensor(values, strides=channels_last_spec("float32", shape).strides)


@pytest.mark.parametrize(
    ("shapes", "status"),
    [
        ([(1, 2, 1, 1), (1, 1, 2, 1)], 2),  # Export makes the second contiguous: it is refused.
        ([(1, 2, 1, 2), (1, 1, 1, 2)], 2),  # Export gives the second a third order.
        ([(2, 3, 4, 5), (2, 3, 4, 1)], 1),
    ],
)
def test_dim_orders_are_those_that_export_gives(cli, shapes, status):
    first, second = (channels_last(*shape) for shape in shapes)
    path = save("add.json", case("aten.add.Tensor", self=first, other=second))
    result = cli("replay", path, "--target", "executorch", "--json")
    assert result.code == status
    assert ('"value"' in result.out) == (status == 1)


def test_our_dim_order_is_exports_for_every_small_shape():
    from executorch.exir.tensor import dim_order_from_stride

    for shape in itertools.product((0, 1, 2), repeat=4):
        spec = channels_last_spec("float32", shape)
        order = dim_order_from_stride(spec.strides)
        assert stack.is_channels_last(spec) == (order == (0, 2, 3, 1))
        assert stack.is_contiguous(spec) == (order == (0, 1, 2, 3))


def test_a_refusal_has_its_function(wheel):
    stored = read_case(CORPUS / "executorch/index_select--kernel-rejects-valid.json")
    (problem,) = verdict_on(wheel, stored.case).problems
    assert problem.symptom.function == "check_index_select_args"


def test_a_repro_of_separate_instances_plans_each_ones_outputs(cli):
    op = all_ops()["aten.neg.default"]
    calls = {"self": tensor([[1, 2], [3, 4]])}, {"self": tensor([5])}
    slip = "[&] { static auto rank = in.dim(); if (rank != in.dim()) from = copy; return 0; }()"
    with open_runner(own_build(Path("build"), slip), (), None) as runner:
        _, (finding,) = findings_in(runner, op, case(op.name, *calls).with_plan(separate=True))
        save_repro(finding, repro_context(runner, ()))
    assert finding.signature.symptom.kind == "stateful" and script_fails("repro.py")
    own_build(Path("build"), "0")
    assert not script_fails("repro.py")
