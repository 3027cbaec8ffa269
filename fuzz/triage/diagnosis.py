"""Names the mistake behind a wrong result, where a hypothesis predicts that result.

A witness is so small that it can fit by chance, so each hypothesis must also predict what the code
gives for other values in the witness's structure.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from opwitness.errors import listing
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.shrink.feature_passes import edit_tensors, subsets
from opwitness.model.case import Args, Case, map_tensors, tensors_in
from opwitness.model.dtypes import DTYPES, FLOAT8_TWINS, FLOATS, float8_family, is_float
from opwitness.model.kinds import kind_of
from opwitness.model.outcome import FILL
from opwitness.model.paths import path_of
from opwitness.model.problem import Problem
from opwitness.model.tensor import Spec, Tensor, positions
from opwitness.oracles.runner import Runner

Misreading = Callable[[Tensor], Tensor]
_Sample = tuple[Args, Sequence[Tensor]]

_OTHER_PAYLOADS = 3
_AS_SIGNED = "reads uint8 as signed"
_IN_FLOAT32, _IN_FLOAT64 = "computes in float32", "computes in float64"
# Mistakes that a helper for converting elements makes, and so shares with other ops.
SHARED_MISTAKES = (_AS_SIGNED, _IN_FLOAT32, _IN_FLOAT64)
_FLOAT32_ERROR, _FLOAT64_ERROR = 1e-4, 1e-13  # What rounding may add up to in a witness.
_WIDER_THAN_FLOAT32 = ("float64", "int64", "int32")


def diagnose(runner: Runner, op: Op, case: Case, problem: Problem) -> tuple[str, ...]:
    symptom, kind = problem.symptom, kind_of(problem.symptom)
    if not (kind.may_be_misread and runner.effort_for(case).explains) or len(case.calls) > 1:
        return ()
    if any(tensor.spec.is_far for tensor in case.tensors.values()):
        return ()  # Its storage is too large to be read in other ways.
    cases = [case, *(_with_other_values(case, seed) for seed in range(_OTHER_PAYLOADS))]
    outcomes = [runner.outcome_like(op.spec, each, problem) for each in cases]
    samples = [(c.first_call, o.outputs) for c, o in zip(cases, outcomes, strict=True) if o.ok]
    if len(samples) < len(cases):
        return ()

    def predicts(labels: Sequence[str], misread: Misreading) -> bool:
        for args, outputs in samples:
            seen = map_tensors(args, lambda label, t: misread(t) if label in labels else t)
            if not runner.agrees(op.spec, seen, outputs, symptom.output or 0):
                return False
        return True

    gap_byte = runner.executors[path_of(symptom)].capabilities.gap_byte
    found = list(_declared(op, samples)) if kind.depends_on_payload else []
    for words, labels, misread, control in _misreadings(*samples[0], gap_byte):
        if predicts(labels, misread) and not predicts(labels, control):
            found.append(words)
            break
    in_float64 = _holds_only_float64(samples, problem)
    if not found and in_float64 != _holds_only_float32(
        samples, problem
    ):  # Both fit a round number.
        found.append(_IN_FLOAT64 if in_float64 else _IN_FLOAT32)
    return tuple(found)


def _holds_only_float64(samples: Sequence[_Sample], problem: Problem) -> bool:
    """Whether an integer is off by a few roundings to float64, and always has only its digits."""
    results = [outputs[problem.assertion.output or 0] for _, outputs in samples]
    wrong = problem.furthest
    if not (wrong and wrong.dtype == "int64" and abs(wrong.expected) > 2**53):
        return False
    return math.isclose(wrong.got, wrong.expected, rel_tol=_FLOAT64_ERROR) and all(
        float(value) == value for each in results for value in each.numbers().tolist()
    )


def _holds_only_float32(samples: Sequence[_Sample], problem: Problem) -> bool:
    """Whether a wide result is a little off, and has only float32's digits for every payload."""
    results = [outputs[problem.assertion.output or 0] for _, outputs in samples]
    wrong = problem.furthest
    if not wrong or results[0].dtype not in _WIDER_THAN_FLOAT32:
        return False
    if not math.isclose(wrong.got, wrong.expected, rel_tol=_FLOAT32_ERROR):
        return False
    has_many_digits = is_float(results[0].dtype) or np.abs(results[0].numbers()).max() > 2**24
    return bool(has_many_digits) and all(
        _through_float32(each).data == each.data for each in results
    )


def _through_float32(tensor: Tensor) -> Tensor:
    return tensor.contiguous().astype("float32").astype(tensor.dtype)


def reads_stray_memory(runner: Runner, op: Op, case: Case, problem: Problem) -> bool:
    """Whether code on torch's allocator answers differently once new memory holds zeros."""
    symptom, kind, path = problem.symptom, kind_of(problem.symptom), path_of(problem.symptom)
    is_planned = runner.executors[path].capabilities.plans_outputs
    if is_planned or not (path.has_values and kind.may_be_stray_read):
        return False
    alone, answers = case.with_calls(case.calls[problem.call]), []
    for fill in (FILL, 0):
        runner.restart(symptom.path)
        outcome = runner.outcome_like(op.spec, alone, problem, fill)
        answers.append((outcome.status, outcome.outputs if kind.depends_on_payload else ()))
    return answers[0] != answers[1]


def _with_other_values(case: Case, seed: int) -> Case:
    rng = np.random.default_rng(seed)

    def refill(tensor: Tensor) -> Tensor:
        if is_float(tensor.dtype):
            return Tensor.laid_out(tensor.spec, rng.uniform(0.5, 4, tensor.numel))
        # Small integers may be indices. The others change a little, and so stay as large.
        values = tensor.numbers()
        if DTYPES[tensor.dtype].kind != "int" or not values.size:
            return tensor
        is_large = np.abs(values) > (127 if tensor.dtype == "uint8" else 2**24)
        return Tensor.laid_out(tensor.spec, values ^ rng.integers(0, 64, values.size) * is_large)

    return edit_tensors(case, case.tensors, refill)


def _declared(op: Op, samples: Sequence[_Sample]) -> Iterator[str]:
    for diagnosis in op.diagnoses:
        answers = {diagnosis(*sample) for sample in samples}
        if len(answers) == 1 and (words := answers.pop()):
            yield words


def _misreadings(
    args: Args, outputs: Sequence[Tensor], gap_byte: int | None
) -> Iterator[tuple[str, Sequence[str], Misreading, Misreading]]:
    """Ways to misread the inputs: the words, the tensors, the misreading and its control."""
    tensors = dict(tensors_in(args))
    for label, tensor in tensors.items():
        spec = tensor.spec
        if not spec.same_strides(dense := replace(tensor.contiguous().spec, offset=spec.offset)):
            words = f"ignores the strides of {label}"
            yield words, [label], partial(_read, gap_byte, dense), Tensor.contiguous
        if spec.offset:
            words = f"ignores the storage offset of {label}"
            yield (
                words,
                [label],
                partial(_read, gap_byte, replace(spec, offset=0)),
                Tensor.contiguous,
            )
        if twin := FLOAT8_TWINS.get(spec.dtype):
            words = taken_for_twin(spec.dtype)
            yield words, [label], partial(_reinterpret, twin, twin), Tensor.contiguous

    if labels := [label for label, tensor in tensors.items() if tensor.dtype == "uint8"]:
        yield _AS_SIGNED, labels, partial(_reinterpret, "int8", "int8"), Tensor.contiguous
    if labels := [label for label, t in tensors.items() if t.dtype in _WIDER_THAN_FLOAT32]:
        yield _IN_FLOAT32, labels, _through_float32, Tensor.contiguous

    dtypes = dict.fromkeys(t.dtype for t in (*tensors.values(), *outputs) if t.dtype in DTYPES)
    for own in dtypes:
        alike = [label for label, tensor in tensors.items() if tensor.dtype == own]
        same_class = (d for d in dtypes if d != own and is_float(d) == is_float(own))
        for other in (d for d in same_class if DTYPES[d].size <= DTYPES[own].size):
            for some in reversed(list(subsets(alike))):
                words = f"reads the bytes of {listing(some)} as {other}"
                # The call is legal with them in their own dtype or, if it was not, in the other.
                for held_as in (own, other) if own in FLOATS else (other,):
                    control = partial(Tensor.astype, dtype=held_as)
                    yield words, some, partial(_reinterpret, other, held_as), control


def taken_for_twin(dtype: str) -> str:
    twin = FLOAT8_TWINS[dtype]
    return f"uses the {float8_family(twin)} format where {float8_family(dtype)} is meant"


def _read(gap_byte: int | None, spec: Spec, tensor: Tensor) -> Tensor:
    """What code that assumes `spec` finds in the tensor's storage."""
    storage = np.frombuffer(tensor.storage(gap_byte), DTYPES[spec.dtype].bits)
    values = np.take(storage, positions(spec), mode="clip") if storage.size else storage
    return Tensor(Spec.contiguous(spec.dtype, spec.shape), values.tobytes())


def _reinterpret(dtype: str, held_as: str, tensor: Tensor) -> Tensor:
    return _read(None, replace(tensor.spec, dtype=dtype), tensor).astype(held_as)
