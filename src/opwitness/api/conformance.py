"""Our cases in an ordinary Hypothesis test."""

import contextlib
import pickle
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from hypothesis import currently_in_test_context
from hypothesis import strategies as st
from msgspec.structs import replace

from opwitness.api.declaring import name_of
from opwitness.api.examples_run import note_example
from opwitness.errors import OpwitnessError
from opwitness.fuzz.engine.target_options import find_or_infer, with_its_ops
from opwitness.fuzz.generation import hypothesis_bridge
from opwitness.fuzz.generation.draw import Draw
from opwitness.fuzz.generation.generate import draw_batch
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops.declared.kernels import one_thread
from opwitness.fuzz.ops.registry import all_ops
from opwitness.model.case import Args, Case, map_tensors
from opwitness.model.case_file import CaseFile, format_case_file
from opwitness.model.kinds import as_stateful, kind_of
from opwitness.model.paths import PATHS
from opwitness.model.problem import Problem, Verdict
from opwitness.model.schema import Schema
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import parse_supported
from opwitness.model.tensor import Spec
from opwitness.oracles.confirmation import confirm
from opwitness.oracles.loading.imports import Imports
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.fake_calls import warm_up
from opwitness.oracles.pytorch.real_calls import torch_arguments
from opwitness.oracles.pytorch.registrations import TORCH_PATHS
from opwitness.oracles.pytorch.tensors import to_torch
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.python import PythonExecutor
from opwitness.oracles.targets.registry import load_target
from opwitness.oracles.targets.target import Target

Kernel = Callable[..., Any]


class ConformanceError(AssertionError):
    """A case shows defects. `kinds` has each one's path and kind, as in `("fake", "dtype")`.

    `witnesses` has the arguments, by name, of the call that shows each.
    """

    def __init__(
        self,
        message: str,
        kinds: tuple[tuple[str, str], ...] = (),
        witnesses: Sequence[dict[str, Any]] = (),
    ) -> None:
        super().__init__(message)
        self.kinds, self.witnesses = kinds, list(witnesses)


def cases(op: object, *, supports: str = "", illegal: bool = False) -> st.SearchStrategy[Case]:
    """Single calls to an op: a torch op, a custom op or the name of either.

    `supports` narrows them, as in "float32 contiguous". With `illegal`, some break a rule.
    """
    record = find_or_infer(name_of(op))
    given = parse_supported(supports, record.name)
    given.check_names(record.schema)
    supported = replace(given, is_static=True, is_trusting=given.is_trusting or not illegal)
    space = SearchSpace(supported_by_op={record.name: supported})

    def results_of(op_spec: OpSpec, args: Args) -> tuple[Spec, ...]:
        with _running("torch", record) as runner:
            return runner.results_of(op_spec, args)

    def generate(draw: Draw) -> Case:
        return draw_batch(draw, record, space, results_of)[0]

    def is_wanted(case: Case) -> bool:
        if not supported.admits(case) or (supported.is_trusting and record.spec.all_broken(case)):
            return False
        must_ask = supported.is_trusting and record.spec.eager_decides
        return not must_ask or bool(results_of(record.spec, case.first_call))

    return hypothesis_bridge.as_strategy(generate, n_payloads=1).filter(is_wanted)


def arguments(case: Case) -> dict[str, Any]:
    """The case's arguments by name, as fresh torch tensors with their real strides."""
    return torch_call(find_or_infer(case.op).schema, case.first_call)


def torch_call(schema: Schema, args: Args) -> dict[str, Any]:
    return torch_arguments(schema, map_tensors(args, lambda _, tensor: to_torch(tensor)))


def assert_conforms(case: Case, target: str | Kernel = "torch") -> None:
    """Raise `ConformanceError` if the case shows a defect in the code under test.

    `target` is named as for `--target`, or is a function that implements the op. It runs in
    another process, so a crash fails only this assertion. A test does not pass if the target
    declines all of its cases.
    """
    __tracebackhide__ = True
    record = find_or_infer(case.op)
    with _running(target, record) as runner:
        if not runner.target.has(record.spec):
            raise OpwitnessError(f"the target {runner.target.name} does not have {case.op}")
        verdict, problems = _check(runner, record, case)
    if _may_lack_its_threads(target, problems):
        _need_new_interpreter.add(target)
        with _running(target, record) as runner:
            verdict, problems = _check(runner, record, case)
    if problems:
        kinds = tuple((each.symptom.path, each.symptom.kind) for each in problems)
        calls = [(each.instead or case).calls[each.call] for each in problems]
        witnesses = [torch_call(record.schema, args) for args in calls]
        raise ConformanceError(_describe(record, case, problems), kinds, witnesses)
    was_run = verdict.compared or verdict.rule_checked
    if currently_in_test_context():
        note_example(_identity(target), was_run=was_run)
    elif not was_run:
        raise OpwitnessError(f"nothing was compared, since {verdict.why_unjudged}")


def _check(runner: Runner, record: Op, case: Case) -> tuple[Verdict, list[Problem]]:
    """The verdict, and its problems in the code under test."""
    (verdict,) = runner.run(record.spec, [case])
    problems = []
    for problem in verdict.problems:
        symptom = problem.symptom
        if not runner.target.tests(case.op, symptom.path):
            continue
        if confirm(runner, record.spec, problem.instead or case, symptom):
            problems.append(problem)
        elif not kind_of(symptom).is_timeout:
            detail = f"it is right in a fresh process, but after earlier examples: {problem.detail}"
            problems.append(replace(problem, symptom=as_stateful(symptom), detail=detail))
    if verdict.rule:  # An illegal call may have damaged a heap, and the next must not be blamed.
        runner.restart(*(name for name, path in PATHS.items() if path.has_values))
    return verdict, problems


def _identity(target: str | Kernel) -> Hashable:
    """A key for a target that stays the same if a test defines it anew for each example."""
    if isinstance(target, str):
        return target
    function: object = target.func if isinstance(target, partial) else target
    return getattr(function, "__code__", None) or type(function).__qualname__


def _may_lack_its_threads(target: str | Kernel, problems: list[Problem]) -> bool:
    """Whether a hang may be because a fork lacks threads, which a new interpreter would have."""
    hangs = any(p.symptom.is_in_kernel and kind_of(p.symptom).is_timeout for p in problems)
    if not hangs or threading.active_count() == 1 or target in _need_new_interpreter:
        return False
    if isinstance(target, str):
        return True
    try:
        return b"__main__" not in pickle.dumps(target)
    except (pickle.PicklingError, AttributeError, TypeError):
        return False


def _describe(record: Op, case: Case, problems: list[Problem]) -> str:
    lines = [f"{p.symptom.path} {p.symptom.kind} in {case.op}: {p.detail}" for p in problems]
    stored = format_case_file(CaseFile(case, record.schema))
    return "\n".join([*lines, "`opwitness shrink` can cut this case file down:", stored])


_open: list[Runner] = []
_need_new_interpreter: set[str | Kernel] = set()


@contextlib.contextmanager
def _running(target: str | Kernel, record: Op) -> Iterator[Runner]:
    with one_thread():
        runner = _runner(target, record, Path.cwd(), target in _need_new_interpreter)
        if runner not in _open:
            _open.append(runner)
        while len(_open) > 2:  # Each keeps several processes, and starts them again on demand.
            _open.pop(0).close()
        yield runner


@lru_cache(maxsize=16)
def _runner(target: str | Kernel, record: Op, folder: Path, spawns: bool) -> Runner:
    """An op's own runner, since its processes know only what was defined before their fork."""
    warm_up()
    is_custom = internals.has_op(record.name) and not internals.is_built_in(record.name)
    own = frozenset((record.name, path) for path in TORCH_PATHS if is_custom and not spawns)
    imports = Imports(folder=folder, records=all_ops, kernels=own, left_threads=spawns)
    if isinstance(target, str):
        return Runner(with_its_ops(load_target(target, imports=imports)))
    kernels = PythonExecutor.of_function(record.name, target, imports)
    return Runner(Target("python", kernels, user_code=imports))
