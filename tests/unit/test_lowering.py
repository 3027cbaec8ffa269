"""What needs no stack: reading their failures, and which cases one program serves."""

from pathlib import Path

import pytest

from opwitness.model.lowering import dynamic_dims, has_one_program, input_labels
from opwitness.model.outcome import Outcome
from opwitness.oracles.targets.compilers.executorch_pte import target as executorch_pte
from opwitness.oracles.targets.compilers.stack import Failure, outcome_of
from opwitness.oracles.targets.compilers.torch_mlir import target as torch_mlir
from support import EMBEDDING, case, longs, tensor

PREAMBLE = 'MLIRError: Failure while executing pass pipeline:\nerror: "m.py":7:0: '
ILL_TYPED = (
    "failed to legalize unresolved target materialization from ('tensor<{0}xf32>') to "
    "('tensor<{0}xbf16>') that remained live after conversion"
)


def read(stage, error):
    failure = Failure(stage, PREAMBLE + error, "", "module {}")
    return outcome_of(torch_mlir.STACK, failure, torch_mlir.STACK.explain(failure))


@pytest.mark.parametrize(
    ("stage", "error"),
    [
        ("lowering to linalg", "unimplemented: non-floating point dtype"),
        ("lowering to the torch backend", "failed to legalize operation 'torch.operator' that"),
        ("compiling the loops", ILL_TYPED.format(2)),
    ],
)
def test_what_torch_mlir_lacks_or_did_not_do_is_unsupported(stage, error):
    assert read(stage, error).status == "unsupported"


def test_ill_typed_ir_is_one_defect_at_any_size_and_comes_with_the_ir():
    small, large = (read("lowering to linalg", ILL_TYPED.format(size)) for size in ("2", "7x30"))
    assert small.status == "rejected" and small.site == large.site
    assert small.message.startswith("in lowering to linalg: failed") and "module {}" in small.log


def lookups(*counts, rows=(2, 2)):
    calls = (
        {"weight": tensor([[1.0]] * size), "indices": longs([0] * count)}
        for count, size in zip(counts, rows, strict=True)
    )
    return case(EMBEDDING, *calls)


def test_a_program_has_dynamic_inputs_above_1_and_fixed_parameters():
    frozen = lookups(5, 3).with_plan(lowering="frozen")
    assert input_labels(frozen) == ["indices"] and dynamic_dims(frozen) == {"indices": {0: 5}}
    assert has_one_program(frozen) and not has_one_program(lookups(5, 1))
    growing = lookups(5, 3, rows=(2, 3))
    assert has_one_program(growing) and not has_one_program(growing.with_plan(lowering="frozen"))


def read_vulkan(error):
    failure = Failure("execution", error, "", "")
    return outcome_of(executorch_pte.VULKAN, failure, executorch_pte.VULKAN.explain(failure))


def test_a_recorded_validation_report_is_one_memory_defect_wherever_it_strays():
    log = Path(__file__).with_name("validation_layer.log").read_text()
    complaint = "Validation Error: [ VUID-vkCreateDevice-pNext-02830 ] | two structures\n\n"
    first, later = (read_vulkan(complaint + each) for each in (log, log[log.index("\n\n") :]))
    assert first.status == "memory" and first.site == later.site
    assert first.message.endswith(
        "read out of bounds of binding 2 (64 bytes) at byte 1600015 in invocation (0, 0, 0)"
    )
    assert later.message.endswith("(0, 1, 0)")
    assert read_vulkan(complaint).status == "rejected"


@pytest.mark.parametrize(
    ("result", "status"), [("VK_ERROR_DEVICE_LOST", "crash"), ("-4", "crash"), ("-2", "rejected")]
)
def test_a_lost_device_is_a_crash(result, status):
    said = (
        f"Exception raised from submit at vk_api/Adapter.cpp:9: vkQueueSubmit(q) returned {result}"
    )
    assert read_vulkan(f"RuntimeError: {said}").status == status


def test_one_ill_typed_op_is_one_site_whatever_its_element_type():

    failure = Failure("lowering to linalg", "an error", "", "")
    causes = [f"'arith.cmpf' op got '{name}'" for name in ("i16", "ui8", "bf16")] + ["'arith.ori'"]
    assert len({outcome_of(torch_mlir.STACK, failure, cause).site for cause in causes}) == 2


@pytest.mark.parametrize("stack", [torch_mlir.STACK, executorch_pte.STACK])
def test_a_death_is_a_crash_whatever_its_log_says(stack):
    for stage in stack.stages:
        failure = Failure(stage, "", "UNREACHABLE executed: unsupported type", "")
        death = Outcome("crash", message="died with SIGABRT")
        assert outcome_of(stack, failure, stack.explain(failure), death).status == "crash"


@pytest.mark.parametrize(
    ("key", "is_lacking"),
    [
        ("torch.uint16", True),
        ("'torch.aten.ge.Tensor'", True),
        ("'getitem_3'", False),
        ("0", False),
    ],
)
def test_a_key_error_is_unsupported_only_for_a_dtype_or_an_op(key, is_lacking):
    failure = Failure("import", f"KeyError: {key}", "", "")
    assert (torch_mlir.STACK.explain(failure) is None) == is_lacking


@pytest.mark.parametrize(
    "causes",
    [
        [f"{name}: /a/Casting.h:566: cast: Assertion failed" for name in ("python3", "opwitness")],
        [f"E{day} 11:22:33.5 77 lower.py:3] no" for day in ("1229", "0101")],
        [f"/tmp/torchinductor_me/{name}.main.cpp:3: error: no" for name in ("c7xk", "cq2z")],
        [f"'{name}' was not declared" for name in ("tmp3", "tmp14")],
    ],
)
def test_a_site_holds_nothing_of_one_run(causes):
    failure = Failure("compilation", "an error", "", "")
    assert len({outcome_of(torch_mlir.STACK, failure, cause).site for cause in causes}) == 1
