"""The stages that run and check PyTorch's own paths."""

import math
import re
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from opwitness.model import kinds
from opwitness.model.case import Args, map_tensors, tensors_in
from opwitness.model.limits import MAX_ELEMENTS
from opwitness.model.outcome import FILL, OUT_OF_MEMORY, PAST_LIMITS, SKIPPED, Outcome
from opwitness.model.paths import DECOMPOSITION, EAGER, FAKE, path_of
from opwitness.model.tensor import Tensor
from opwitness.oracles.checks import out_variants
from opwitness.oracles.checks.registry import Stage, checks_for
from opwitness.oracles.checks.unwritten import may_hold_fill
from opwitness.oracles.executor import Request, Results
from opwitness.oracles.observation import Call, Observation
from opwitness.oracles.op_spec import OpSpec, Rule
from opwitness.oracles.stages.round import Round, Structure, request_for, with_outcomes

# A decomposition runs as Python, and costs twenty times what eager does.
_DECOMPOSED_PAYLOADS = 4
# Each costs a round trip of its own, and most structures are contiguous anyway.
_PAYLOADS_IN_OTHER_LAYOUTS = 2
# Where eager is not under test, its values are checked in this many of those that ran float64.
_SAMPLED_PAYLOADS = 1
_ILLEGAL_CALLS_PER_NOTE = 5

_EAGER_ACCEPTS = Rule("eager-accepts-it", lambda _: True, enforced=False)
_TAKES_ITS_DTYPES = Rule("eager-takes-its-dtypes", lambda _: True, enforced=False, is_declared=True)
_OF_DTYPES = re.compile(r"type|not implemented for|float|complex|bool", re.IGNORECASE)


def run_eager_and_fake(round_: Round, *, tests_fake: bool) -> None:
    op, structures = round_.op, round_.structures
    calls = (call for each in round_.states() for call in each.calls)
    out_variants.prepare(op, calls, partial(_run_translated, round_))
    if not op.is_torch_op:
        structures = [each for each in structures if not all(call.rule for call in each[0].calls)]
    # Fake sees no values, so one call serves every payload. It works while eager does.
    faked = [each for each in structures if _needs_fake(round_, each, tests_fake)]
    fakes = round_.executors[FAKE].submit(op, [_traced(round_, each[:1]) for each in faked])
    structures = [each for each in structures if not each[0].spares_eager]
    eagers = round_.executors[EAGER].run(op, [_traced(round_, each) for each in structures])
    inferred = fakes()
    _take_traces(structures, eagers)
    _take_traces(faked, inferred)
    shared = [answers * len(states) for states, answers in zip(faked, inferred, strict=True)]
    for _, call, outcome in with_outcomes(faked, shared):
        call.fake = outcome
    for _, call, outcome in with_outcomes(structures, eagers):
        _take_eager(call, outcome)


def _traced(round_: Round, states: Structure) -> Request:
    return request_for(states, epoch=round_.epoch)


def _take_traces(structures: list[Structure], results: Results) -> None:
    """Move each trace to its case. Only an extension's own ops give any on these paths."""
    for states, answers in zip(structures, results, strict=True):
        for at, outcomes in enumerate(answers):
            if trace := outcomes[0].trace:
                states[at].trace += trace
                answers[at] = (replace(outcomes[0], trace=b""), *outcomes[1:])


def _run_translated(round_: Round, op: OpSpec, change: Callable[[Args], Args]) -> Iterator[Outcome]:
    calls = [[tuple(map(change, s.case.calls)) for s in states] for states in round_.structures]
    return round_.run_on_eager(op, calls)


def _needs_fake(round_: Round, states: Structure, tests_fake: bool) -> bool:
    if round_.only in (EAGER, DECOMPOSITION):
        return False
    if states[0].case.plan.malformed and round_.main_path is EAGER:
        return False  # Fake may fall back on eager's kernel, and would repeat its crashes.
    # On an illegal call that the record plans, fake adds only a note, so a search samples them.
    first = states[0]
    is_only_a_note = round_.epoch and round_.op.plan_illegal and all(c.rule for c in first.calls)
    return not is_only_a_note or tests_fake or first.case.elements % _ILLEGAL_CALLS_PER_NOTE == 0


def _take_eager(call: Call, outcome: Outcome) -> None:
    call.eager, op = outcome, call.op
    if outcome.died and _is_too_large(call, outcome):
        call.eager = PAST_LIMITS
    elif outcome.status == "rejected" and op.eager_decides:
        call.rule = call.rule or _EAGER_ACCEPTS
    elif outcome.ok and not call.rule and _is_let_through_as_empty(call):
        call.rule = _TAKES_ITS_DTYPES
    # A wrong shape is eager's defect, so the other paths are not compared with it.
    documented = op.shape(call.args) if op.shape and outcome.ok and not call.rule else None
    if documented is not None and outcome.outputs[0].shape != documented:
        call.misshapen, call.eager = outcome.outputs[0].shape, SKIPPED


def _is_let_through_as_empty(call: Call) -> bool:
    """Whether a seeded op returned early for an empty tensor, before it checked the dtypes."""
    op = call.op.reference_op
    if not call.op.is_seeded or all(t.data for _, t in tensors_in(call.args)):
        return False

    def filled(_: str, tensor: Tensor) -> Tensor:
        return (
            tensor
            if tensor.data
            else Tensor.of(np.zeros([n or 1 for n in tensor.shape]), tensor.dtype)
        )

    answer = call.run_eager(
        op, map_tensors(call.op.reference_rules.translate(call.args), filled), FILL
    )
    # Eager may first object to the sizes that were filled in.
    return not answer.ok and any(_OF_DTYPES.search(each.message) for each in (answer, call.fake))


def _is_too_large(call: Call, death: Outcome) -> bool:
    shapes = call.fake.least or [spec.shape for spec in call.fake.specs]
    is_large = any(math.prod(shape) > MAX_ELEMENTS for shape in shapes)
    return death.site == OUT_OF_MEMORY.site or (death.status == "hang" and is_large)


def check_eager_and_fake(round_: Round) -> None:
    """Check both. One payload of a structure is enough to show what is wrong with either."""
    on_eager, on_fake = checks_for(EAGER), checks_for(FAKE)
    on_usual = [check for check in on_eager if not check.needs_difference]
    for states in round_.structures:
        is_eager_wrong, checked = False, set()
        for state in states:
            for call in state.calls:
                if call.rule and not call.op.is_torch_op:
                    continue
                checks = on_usual if _is_usual(call) else on_eager
                if checks and (not is_eager_wrong or call.eager.died):
                    state.problems += state.check(checks, call.on_eager())
                metadata = call.index, call.eager.specs
                if call.fake is not SKIPPED and metadata not in checked:
                    checked.add(metadata)
                    state.problems += state.check(on_fake, call.on_fake())
            if state.problems:
                is_eager_wrong |= any(path_of(p.symptom) is EAGER for p in state.problems)


def _is_usual(call: Call) -> bool:
    eager = call.eager
    is_plain = eager.ok and not (call.rule or eager.mutated or call.delivered.ok)
    return is_plain and not any(map(may_hold_fill, eager.outputs))


def check_decomposition(round_: Round) -> None:
    # It is made of eager ops, and would inherit a crash.
    structures = [
        states[:_DECOMPOSED_PAYLOADS]
        for states in round_.structures
        if not any(call.eager.died for each in states for call in each.calls)
        and not states[0].case.plan.malformed
    ]
    op, executor, checks = round_.op, round_.executors[DECOMPOSITION], checks_for(DECOMPOSITION)
    results = executor.run(op, list(map(request_for, structures)))
    for state, call, outcome in with_outcomes(structures, results):
        rerun = partial(executor.run_one, op, state.seconds, call.args)
        state.problems += state.check(checks, Observation(call, DECOMPOSITION, outcome, rerun))


def check_eager_values(round_: Round, *, is_under_test: bool) -> None:
    """Check eager's values: all if it is under test, or else where the reference has run."""
    checks = checks_for(EAGER, Stage.REFERENCE)
    for states in round_.structures:
        if not is_under_test:
            states = [s for s in states if s.problems or any(c.has_run_reference for c in s.calls)]
            states = states[:_SAMPLED_PAYLOADS]
        for payload, state in enumerate(states):
            keys = [each.symptom.key[1:] for each in state.problems]
            if (EAGER.name, kinds.UNWRITTEN.name) in keys:  # That explains any wrong value.
                break
            for call in state.calls:
                if call.eager.ok and (is_under_test or call.has_run_reference):
                    seen = call.on_eager()
                    seen.tries_layouts = is_under_test and payload < _PAYLOADS_IN_OTHER_LAYOUTS
                    state.problems += state.check(checks, seen)
            if len(state.problems) > len(keys):  # One payload is enough to show it.
                break


def count_eager_as_tested(round_: Round) -> None:
    """Count the cases by eager's outcomes, for a target with no kernel path."""
    for state in round_.states():
        first = state.calls[0].eager
        state.compared = all(call.eager.ok for call in state.calls)
        state.answered, state.unsupported = first is not SKIPPED, first.status == "unsupported"


def check_compared(round_: Round) -> None:
    every = checks_for(EAGER, Stage.COMPARED)
    once_judged = [check for check in every if not check.only_skips]
    states = [
        state
        for state in round_.states()
        if state.compared and state.is_legal and not state.has_wrong_kernel_value
    ]
    firsts = {state.calls[0] for state in states if state.calls[0].eager.ok}
    round_.run_in_advance(
        lambda call: [
            args for check in every if call in firsts for args in check.reference_runs(call)
        ]
    )
    for state in states:
        checks = every
        for call in state.calls:
            if call.eager.ok:
                state.problems += state.check(checks, call.on_eager())
                checks = checks if call.index in state.skips else once_judged
