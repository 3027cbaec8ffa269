"""Each check, on observations that are made up."""

from dataclasses import replace

import numpy as np
import pytest

from opwitness.errors import OpwitnessError
from opwitness.model.outcome import FILL, OTHER_FILL, Outcome
from opwitness.model.paths import DECOMPOSITION, EAGER, FAKE, KERNEL
from opwitness.model.problem import Assertion, Problem, Symptom, Verdict
from opwitness.model.schema import Parameter, Schema
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.checks import out_variants, stateful, unjudged
from opwitness.oracles.checks.registry import CHECKS, Stage, checks_for, run_checks
from opwitness.oracles.numerics.tolerances import UNINITIALIZED, UNSPECIFIED
from opwitness.oracles.observation import Call, Observation
from opwitness.oracles.op_spec import OpSpec, Variant
from toys import POSITIVE, SCALE, SCHEMA, case, gives, scale, tensor

X = tensor([[1, 2], [3, 4]])
RIGHT = tensor([[2, 4], [6, 8]])
TRANSPOSED = tensor([[2, 4], [6, 8]], strides=(1, 2))
REFUSAL = Outcome("rejected", message="no", site="k.c:3")
CRASH = Outcome("crash", message="died", site="k.c:7")


def call_of(given=X, factor=2, op=SCALE, eager=scale):
    args = case(given, factor=factor).first_call
    call = Call(op, 0, args, op.broken_rule(args), lambda op, args, fill: eager(args))
    call.eager = eager(args)
    return call


def problems(path, outcome, call=None, *, again=None, stage=Stage.OUTCOME, **options):
    seen = Observation(call or call_of(), path, outcome, lambda fill: again or outcome, **options)
    with np.errstate(all="ignore"):
        run_checks(checks_for(path, stage), seen)
    return seen.problems


def kinds(*given, **options):
    return [each.symptom.kind for each in problems(*given, **options)]


def with_fill(byte):
    return gives(Tensor(RIGHT.spec, RIGHT.data[:-4] + bytes([byte]) * 4))


@pytest.mark.parametrize("path", [KERNEL, EAGER, FAKE, DECOMPOSITION], ids=lambda p: p.name)
def test_a_right_answer_and_a_right_refusal_pass(path):
    assert kinds(path, gives(RIGHT)) == kinds(path, REFUSAL, call_of(factor=0)) == []


@pytest.mark.parametrize("path", [KERNEL, DECOMPOSITION], ids=lambda p: p.name)
@pytest.mark.parametrize(
    ("outcome", "kind"),
    [
        (CRASH, "crash"),
        (Outcome("memory"), "memory"),
        (Outcome("hang"), "hang"),
        (REFUSAL, "rejects-valid"),
        (gives(RIGHT, mutated="self"), "mutates-input"),
        (gives(), "shape"),
        (gives(tensor([2, 4, 6, 8])), "shape"),
        (gives(RIGHT.astype("float64")), "dtype"),
        (gives(tensor([[2, 4], [6, 9]])), "value"),
    ],
)
def test_each_defect_gets_one_kind(path, outcome, kind):
    assert kinds(path, outcome) == [kind]


@pytest.mark.parametrize(
    ("least", "most", "words"),
    [(0, 2**40, "unbounded"), (2, 2**40, "2 or more"), (0, 3, "0 to 3")],
)
def test_a_size_that_a_trace_only_bounds_is_given_in_words(least, most, words):
    bounded = Outcome("ok", (Tensor(Spec("float32", (most,), (1,)), b""),), least=((least,),))
    (problem,) = problems(FAKE, bounded)
    assert f"has shape [{words}], where a size depends on the data; eager" in problem.detail


def test_a_problem_says_where():
    (crash,), (value,) = (problems(KERNEL, o) for o in (CRASH, gives(tensor([[2, 4], [7, 8]]))))
    assert crash.symptom.site == "k.c:7"
    assert (value.assertion.element, value.assertion.got, value.assertion.expected) == (
        (1, 0),
        7,
        6,
    )


def test_a_failed_check_refuses_an_illegal_call_and_crashes_a_legal_one():
    abort = Outcome("crash", failed_a_check=True)
    assert kinds(KERNEL, abort, call_of(factor=0)) == [] and kinds(KERNEL, abort) == ["crash"]


def test_an_illegal_call_must_be_refused_only_if_its_rule_is_enforced():
    (problem,) = problems(KERNEL, gives(RIGHT), call_of(factor=0))
    assert (problem.symptom.kind, problem.symptom.rule) == ("accepts-invalid", POSITIVE.name)
    lax = replace(SCALE, rules=[replace(POSITIVE, enforced=False)])
    assert kinds(KERNEL, gives(RIGHT), call_of(factor=0, op=lax)) == []


def test_what_eager_lets_through_is_not_blamed_on_a_decomposition_but_must_trace():
    call = call_of(factor=0, eager=lambda args: gives(RIGHT))
    assert kinds(EAGER, call.eager, call) == ["accepts-invalid"]
    assert kinds(DECOMPOSITION, call.eager, call) == []
    (problem,) = problems(FAKE, REFUSAL, call)
    assert (problem.symptom.kind, problem.symptom.rule) == ("rejects-valid", POSITIVE.name)


def test_only_fake_must_pass_on_an_inputs_layout():
    call = call_of(tensor([[1, 2], [3, 4]], strides=(1, 2)), eager=lambda args: gives(TRANSPOSED))
    assert kinds(KERNEL, gives(RIGHT), call) == []
    assert kinds(FAKE, gives(RIGHT), call) == kinds(KERNEL, gives(TRANSPOSED)) == ["stride"]


def test_a_kernel_may_follow_fakes_dtype():
    call, wide = call_of(), gives(RIGHT.astype("float64"))
    call.fake = wide
    assert kinds(KERNEL, wide, call) == [] and kinds(DECOMPOSITION, wide, call) == ["dtype"]


def test_fake_must_know_a_view():
    call = call_of(eager=lambda args: gives(RIGHT, views=(("self", 0),)))
    (problem,) = problems(FAKE, gives(RIGHT, views=(None,)), call)
    assert (problem.symptom.kind, problem.symptom.site) == ("stride", "aliasing")


def test_eager_must_give_the_documented_shape_and_keep_a_destinations_strides():
    call = call_of(op=replace(SCALE, shape=lambda args: (4,)))
    call.misshapen = (2, 2)
    assert [p.assertion.expected for p in problems(EAGER, call.eager, call)] == [[[4]]]
    call = call_of()
    call.delivered = gives(TRANSPOSED)
    assert kinds(EAGER, call.eager, call) == ["stride"]


def test_an_element_is_unwritten_only_if_it_follows_the_fill():
    assert kinds(KERNEL, with_fill(FILL), again=with_fill(OTHER_FILL)) == ["unwritten"]
    assert kinds(KERNEL, with_fill(FILL), again=with_fill(FILL)) == ["value"]
    call = call_of(op=replace(SCALE, tolerances=lambda args: [UNINITIALIZED]))
    assert kinds(KERNEL, with_fill(FILL), call, again=with_fill(OTHER_FILL)) == []


def test_a_rounding_difference_passes():
    nearly = np.nextafter(RIGHT.array, np.float32(100))
    assert kinds(KERNEL, gives(tensor(nearly))) == []


def wrong_if(condition):
    def eager(args):
        values = args["self"].values * 2 + condition(args["self"])
        return gives(Tensor.of(values, args["self"].dtype))

    return eager


def test_eager_is_checked_against_float64_and_on_contiguous_inputs():
    def found(given, condition):
        call = call_of(given, eager=wrong_if(condition))
        return problems(EAGER, call.eager, call, stage=Stage.REFERENCE, tries_layouts=True)

    assert found(X, lambda x: False) == []
    assert [p.instead for p in found(X, lambda x: x.dtype == "float32")] == [None]
    (problem,) = found(X.sliced(), lambda x: x.dtype == "float32" and x.spec.is_plain)
    assert problem.instead == case(X)


@pytest.mark.parametrize("ignores_strides", [False, True])
def test_an_illegal_calls_answer_must_not_depend_on_the_layout(ignores_strides):
    call = call_of(factor=0, eager=wrong_if(lambda x: ignores_strides and not x.spec.is_plain))
    found = problems(EAGER, call.eager, call, stage=Stage.REFERENCE, tries_layouts=True)
    expected = [("value", POSITIVE.name)] if ignores_strides else []
    assert [(each.symptom.kind, each.symptom.rule) for each in found] == expected


@pytest.mark.parametrize(
    ("call", "reason"),
    [
        (call_of(), None),
        (call_of(tensor([])), unjudged.EMPTY),
        (call_of(op=replace(SCALE, tolerances=lambda args: [UNSPECIFIED])), unjudged.UNSPECIFIED),
    ],
)
def test_a_call_that_garbage_would_pass_is_skipped(call, reason):
    skip = run_checks(checks_for(EAGER, Stage.COMPARED), call.on_eager())
    assert (skip and skip.reason) == reason


@pytest.mark.parametrize(("fails_alone", "kind"), [(False, "stateful"), (True, "value")])
def test_a_failure_is_stateful_only_if_it_needs_the_earlier_calls(fails_alone, kind):
    wrong = Verdict(
        problems=(Problem(Symptom(SCHEMA.op, "kernel", "value"), "", Assertion("value")),)
    )

    def in_one_process(cases):
        return [wrong if at or fails_alone else Verdict() for at in range(len(cases))]

    (problem,) = stateful.run_in_turn(case(X, X).with_plan(separate=True), in_one_process).problems
    assert problem.symptom.kind == kind and (problem.instead == case(X)) == fails_alone


OUT = Parameter("out", "Tensor", keyword_only=True, written=True, is_out=True)
OUT_SCHEMA = Schema("toy.scale.out", (*SCHEMA.parameters, OUT), returns=0)
SCALE_OUT = OpSpec(OUT_SCHEMA, [], SCALE.tolerances, variant=Variant(SCALE, ("out",)))


@pytest.mark.parametrize(
    ("out", "rule"),
    [
        (TRANSPOSED, None),
        (tensor([]), None),
        (tensor([1]), "out-is-empty-or-has-result-shape"),
        (RIGHT.astype("int64"), "destination-has-result-dtype"),
    ],
)
def test_the_functional_form_says_which_destinations_are_legal(out, rule):
    call = Call(SCALE_OUT, 0, {"self": X, "factor": 2, "out": out}, None, None)
    out_variants.prepare(SCALE_OUT, [call], lambda op, translate: [scale(translate(call.args))])
    assert (call.rule and call.rule.name) == rule


def test_a_variant_is_not_blamed_for_what_pytorchs_functional_form_does():
    def wrong(path, kind):
        return Problem(Symptom(OUT_SCHEMA.op, path, kind), "", Assertion(kind))

    found = [wrong("eager", "value"), wrong("eager", "dtype"), wrong("kernel", "value")]
    given = case(X).with_calls({"self": X, "factor": 2, "out": RIGHT})
    inherited = Verdict(problems=(found[0],))
    out_variants.drop_inherited(SCALE_OUT, given, found, lambda *_, only: [inherited])
    assert found == [wrong("eager", "dtype"), wrong("kernel", "value")]


def test_a_name_is_registered_once():
    with pytest.raises(OpwitnessError, match="registered already"):
        CHECKS.register(next(iter(CHECKS)))
