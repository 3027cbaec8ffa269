"""Kernels on devices that are written in Python.

A process can have only one such device, so each is loaded by its worker alone. Here that is a fork,
which is quicker; tests/thorough/test_device_commands.py spawns it.
"""

from functools import partial
from pathlib import Path

import pytest

from opwitness.fuzz.ops.registry import known_op
from opwitness.fuzz.triage.witness import findings_in
from opwitness.model.case import Alias
from opwitness.model.expectation import Expectation, Platform
from opwitness.model.tally import Tally
from opwitness.model.target_names import as_stored_in, is_same_target
from opwitness.oracles.loading.imports import Imports
from opwitness.oracles.pytorch import internals
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.devices import executor
from support import EXAMPLES, case, longs, neg, tensor

DEVICES = Path(__file__).parents[1] / "targets" / "devices"


def runner_on(device, *files):
    internals.import_dynamo()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(executor, "DeviceLauncher", partial(executor.DeviceLauncher, spawns=False))
        return Runner(executor.load_ops_on(device, Imports(tuple(map(str, files)))))


@pytest.fixture(scope="module")
def toy():
    with runner_on("toy", EXAMPLES / "device" / "planted.py", DEVICES / "faulty.py") as runner:
        yield runner


@pytest.fixture(scope="module")
def bare():
    with runner_on("privateuseone", DEVICES / "bare.py") as runner:
        yield runner


def verdict_on(runner, given):
    return runner.run(known_op(given.op).spec, [given], only="kernel")[0]


def kinds_on(runner, given):
    return [each.symptom.kind for each in verdict_on(runner, given).problems]


def unary(name, values, dtype="float32", **layout):
    return case(f"aten.{name}.default", self=tensor(values, dtype, **layout))


def test_a_wrong_kernel_is_shrunk_and_recorded_against_the_device(toy):
    given = case("aten.flip.default", self=tensor([[1, 2, 3], [4, 5, 6]], offset=2), dims=(1,))
    _, (finding,) = findings_in(toy, known_op(given.op), given)
    assert finding.case.elements == 1 and "storage offset" in finding.trigger
    assert [(each.target, each.path) for each in finding.records] == [
        ("torch --device toy", "kernel")
    ]


@pytest.mark.parametrize("strides", [(1, 2), (8, 2), (0, 1)])
def test_strides_reach_the_device(toy, strides):
    x = tensor([[1, 2, 3]] * 2, strides=strides, offset=3)
    (seen,) = toy.target.executor.run_one(
        known_op("aten.alias.default").spec, 3, {"self": x}
    ).outputs
    assert (seen.spec.strides, seen.data) == (strides, x.data)


def test_an_out_that_is_an_input_stays_one(toy):
    given = case("aten.add.out", self=tensor([1, 2]), other=tensor([3, 4]), out=Alias("self"))
    outcome = toy.target.executor.run_one(known_op(given.op).spec, 3, given.first_call)
    assert outcome.outputs == (tensor([4, 6]),) and not outcome.mutated


def test_gaps_are_poisoned_and_watched(toy):
    given = case("aten.flip.default", self=tensor([1], offset=1), dims=(0,))
    assert " is nan; " in verdict_on(toy, given).problems[0].detail
    assert kinds_on(toy, unary("floor", [2.5], offset=1)) == ["mutates-input"]


def test_an_unwritten_element_is_found(toy):
    assert kinds_on(toy, unary("sign", [1, 2, 3])) == ["unwritten"]


def test_the_worker_is_replaced_after_a_fault(toy):
    (problem,) = verdict_on(toy, neg([1] * 5)).problems
    assert problem.symptom.kind == "memory" and "illegal memory access" in problem.detail
    assert verdict_on(toy, neg([1])).conclusion()[0] == "passed"


def test_an_assertion_on_the_device_refuses_an_illegal_call(toy):
    verdict = verdict_on(
        toy, case("aten.gather.default", self=tensor([1]), dim=0, index=longs([4]))
    )
    assert verdict.rule_checked and not verdict.problems


def test_sums_in_any_order_pass(toy):
    source = tensor([(-1.1) ** n for n in range(60)])
    given = case(
        "aten.scatter_add.default", self=tensor([0]), dim=0, index=longs([0] * 60), src=source
    )
    verdicts = toy.run(known_op(given.op).spec, [given] * 8, only="kernel")
    assert {each.conclusion() for each in verdicts} == {("passed", "its outputs are right")}


def test_a_device_needs_only_allocation_and_a_copy(bare):
    assert verdict_on(bare, neg([[1, 2]])).conclusion() == ("passed", "its outputs are right")
    assert kinds_on(bare, unary("abs", [-3])) == ["value"]


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        (unary("tanh", [1]), "aten.tanh.out is missing"),
        (neg([1, 2], strides=(2,)), "cannot be given strided tensors"),
        (neg([1], "bfloat16"), "cannot be given bfloat16 tensors"),
    ],
)
def test_what_a_device_lacks_is_unsupported(bare, given, reason):
    word, said = verdict_on(bare, given).conclusion()
    assert word == "unsupported" and reason in said


@pytest.mark.parametrize(
    ("given", "way"),
    [
        (
            case("aten.flip.default", self=tensor([1, 2]), dims=(0,)),
            "went to the backend's fallback",
        ),
        (unary("relu", [1]), "copied data to the CPU and back"),
        (unary("sign", [1]), "returned a result on the CPU"),
    ],
)
def test_a_fallback_is_judged_and_counted(bare, given, way):
    (tally := Tally()).count(verdict_on(bare, given))
    assert tally.compared == 1 and tally.fallbacks == {f"{given.op} {way}": 1}


def test_a_kernel_that_calls_the_cpus_is_told_from_one_that_does_not(toy):
    assert "called ATen's CPU kernel" in verdict_on(toy, unary("tanh", [1])).conclusion()[1]
    product = case("aten.mm.default", self=tensor([[2]]), mat2=tensor([[3]]))
    assert verdict_on(toy, product).conclusion() == ("passed", "its outputs are right")


@pytest.mark.parametrize(
    ("target", "path", "devices"),
    [
        ("torch --device cuda", "kernel", ["cuda", "cuda:1"]),
        ("torch", "kernel", [""]),
        ("torch", "eager", ["", "cuda", "cuda:1", "toy"]),
    ],
)
def test_a_record_holds_only_where_its_code_ran(target, path, devices):
    platforms = [Platform("torch", {}, "", device=each) for each in ("", "cuda", "cuda:1", "toy")]
    record = Expectation(target, path, "value")
    assert [each.device for each in platforms if record.applies(each, Path())] == devices


def test_a_file_on_a_device_is_found_from_its_corpus(tmp_path):
    (tmp_path / "k.py").touch()
    running = f"python:{tmp_path}/k.py --device cuda"
    stored = as_stored_in(tmp_path / "corpus", running)
    assert stored == "python:k.py --device cuda"
    assert is_same_target(stored, running, tmp_path / "corpus" / "case.json")
    assert not is_same_target(stored, f"python:{tmp_path}/k.py", tmp_path / "corpus" / "case.json")


def test_a_c_target_is_refused(cli):
    result = cli("fuzz", "--target", "c:k.c", "--device", "cuda")
    assert result.code == 2 and "c:k.c runs only on the CPU" in result.err


def test_a_configured_device_that_is_absent_exits_2(cli):
    Path("opwitness.toml").write_text('target = "torch"\ndevice = "cuda:99"\n')
    result = cli("fuzz", "neg")
    assert result.code == 2 and "the device cuda:99 cannot be used: torch" in result.err
