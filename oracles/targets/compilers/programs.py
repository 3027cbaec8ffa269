"""Lowers a case's op and runs it. This runs inside a sandbox."""

import importlib
import os
import warnings
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

import torch
from msgspec.structs import replace

from opwitness.model.case import Args, Case, map_tensors, structure_of
from opwitness.model.dtypes import is_float
from opwitness.model.lowering import dynamic_dims, input_labels, is_trained, parameter_labels
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.model.tensor import Tensor
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.real_calls import call_real, torch_arguments
from opwitness.oracles.pytorch.tensors import to_torch
from opwitness.oracles.targets.compilers.stack import Failure, Stack, outcome_of

# Written to the log at every stage, so that a death can be placed.
STAGE_MARK, IR_MARK = "\n== opwitness stage: ", "\n== end of its input\n"

_PROGRAMS_KEPT = 12
_LONGEST_IR = 6000


def structure_key(case: Case) -> str:
    """A key that is equal for cases that one lowering serves."""
    held = parameter_labels(case)
    weights = [hash(tensor.data) for label, tensor in case.tensors.items() if label in held]
    plan = case.plan.bounds, case.plan.lowering
    return repr((case.op, plan, weights, *map(structure_of, case.calls)))


class _OneOp(torch.nn.Module):
    def __init__(self, schema: Schema, case: Case) -> None:
        super().__init__()
        args, held, inputs = case.first_call, parameter_labels(case), input_labels(case)
        for label in held:
            parameter = torch.nn.Parameter(to_torch(args[label]), is_trained(case, label))
            self.register_parameter(label, parameter)

        def place(label: str, _: object) -> _Slot:
            return _Slot(label if label in held else inputs.index(label))

        built = torch_arguments(schema, map_tensors(args, place))
        self.op = internals.find_op(schema.op)
        self.positional = [built[p.name] for p in schema.parameters if not p.keyword_only]
        self.keywords = {p.name: built[p.name] for p in schema.parameters if p.keyword_only}

    def forward(self, *inputs: torch.Tensor) -> Any:
        def filled(value: object) -> object:
            if isinstance(value, list):
                return [filled(item) for item in value]
            if not isinstance(value, _Slot):
                return value
            return getattr(self, value.key) if isinstance(value.key, str) else inputs[value.key]

        keywords = {name: filled(value) for name, value in self.keywords.items()}
        return self.op(*[filled(value) for value in self.positional], **keywords)


class _Slot:
    """Stands for a parameter by its name, or for an input by its position."""

    def __init__(self, key: str | int) -> None:
        self.key = key


class _Rehearsed(BaseException):
    pass


class _Program:
    """One lowering: a function to run, or the reason why there is none."""

    def __init__(self, stack: Stack, schema: Schema, case: Case, until: str = "") -> None:
        self._until = until
        self._stack, self._schema, self._labels = stack, schema, input_labels(case)
        self._stage, self._ir, self._log_start = stack.stages[0], "", 0
        self._exported: torch.export.ExportedProgram | None = None
        self.failure: Failure | None = None
        tensors, dims = case.tensors, dynamic_dims(case)
        auto: Any = torch.export.Dim.AUTO
        shapes = tuple({dim: auto(max=top) for dim, top in dims[k].items()} for k in self._labels)
        self._is_dynamic = any(shapes)
        driver = importlib.import_module(f"opwitness.oracles.targets.compilers.{stack.driver}")
        try:
            self._run: Callable[..., list[torch.Tensor]] = driver.lower(
                _OneOp(schema, case),
                tuple(to_torch(tensors[label]) for label in self._labels),
                (shapes,) if self._is_dynamic else None,
                stage=self._enter,
                **stack.options_for(case),
            )
        except _Rehearsed:
            pass
        except Exception as error:
            self.failure = self._failure(error)

    def _enter(self, stage: str, given: object = None) -> None:
        if stage == self._until:
            raise _Rehearsed
        if isinstance(given, torch.export.ExportedProgram):
            self._exported, given = given, str(given.graph)
        self._stage, self._ir = stage, str(given or self._ir)[:_LONGEST_IR]
        self._mark()

    def _mark(self) -> None:
        os.write(2, f"{STAGE_MARK}{self._stage}\n{self._ir}{IR_MARK}".encode(errors="replace"))
        self._log_start = os.lseek(2, 0, os.SEEK_CUR)

    def _failure(self, error: Exception) -> Failure:
        printed = os.pread(2, _LONGEST_IR, self._log_start).decode(errors="replace")
        text = f"{type(error).__name__}: {error}"[:_LONGEST_IR]
        return Failure(self._stage, text, printed, self._ir)

    def call(self, args: Args, fill: int) -> Outcome:
        failures = []

        def run(*positional: object, **keywords: object) -> object:
            given = dict(zip(self._schema.names, positional, strict=False)) | keywords
            inputs = [_find(given, label) for label in self._labels]
            self._check_guards(inputs)
            self._mark()
            try:
                return self._run(*inputs)
            except Exception as error:
                failures.append(self._failure(error))
                raise

        outcome = call_real(run, self._schema, args, fill)
        if failures and outcome.died:  # An allocation failed.
            return outcome_of(self._stack, failures[0], None, outcome)
        if failures:
            return outcome_of(self._stack, failures[0], self._stack.explain(failures[0]))
        return outcome

    def _check_guards(self, inputs: Sequence[torch.Tensor]) -> None:
        """Decline sizes that export excluded, by tying one to another or to its example."""
        if self._is_dynamic and self._exported:
            try:
                self._exported.module()(*(each.clone() for each in inputs))
            except Exception as error:
                raise NotImplementedError("the exported program excludes these sizes") from error


def _find(args: Args, label: str) -> torch.Tensor:
    name, _, position = label.removesuffix("]").partition("[")
    found: torch.Tensor = args[name][int(position)] if position else args[name]
    return found


class Programs:
    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._kept: OrderedDict[str, _Program] = OrderedDict()

    def __call__(self, request: tuple[Schema, int], case: Case) -> tuple[Outcome, ...]:
        schema, fill = request
        warnings.simplefilter("ignore")
        program = self._program(schema, case)
        if program.failure:
            cause = self._explain(schema, case, program.failure)
            return (outcome_of(self._stack, program.failure, cause),)
        outcomes = tuple(program.call(args, fill) for args in case.calls)
        if outcomes[0].status == "rejected" and self._takes_plainer_form(schema, case, fill):
            return (replace(outcomes[0], status="unsupported"),)
        return outcomes

    def _takes_plainer_form(self, schema: Schema, case: Case, fill: int) -> bool:
        def plain(_: str, tensor: Tensor) -> Tensor:
            return (tensor.astype("float32") if is_float(tensor.dtype) else tensor).contiguous()

        plainer = case.with_calls(*(map_tensors(args, plain) for args in case.calls))
        if not self._stack.refuses_quietly or plainer == case:
            return False
        program = self._program(schema, plainer)
        return not program.failure and program.call(plainer.first_call, fill).ok

    def rehearse(self, schema: Schema, case: Case) -> Outcome | None:
        """Lower a case as far as is safe before a fork: a runtime would start threads."""
        with warnings.catch_warnings(action="ignore"):
            failure = _Program(self._stack, schema, case, self._stack.first_unforkable).failure
        return Outcome("rejected", message=failure.error) if failure else None

    def _program(self, schema: Schema, case: Case) -> _Program:
        key = structure_key(case)
        if key not in self._kept:
            self._kept[key] = _Program(self._stack, schema, case)
        self._kept.move_to_end(key)
        if len(self._kept) > _PROGRAMS_KEPT:
            self._kept.popitem(last=False)
        return self._kept[key]

    def _explain(self, schema: Schema, case: Case, failure: Failure) -> str | None:
        """The cause of a failure; `None` if the stack lacks the op, also when it is trainable."""
        cause = self._stack.explain(failure)
        trainable = case.with_plan(lowering="trainable")
        can_train = any(is_trained(trainable, label) for label in parameter_labels(case))
        if cause is not None or case.plan.lowering != "frozen" or not can_train:
            return cause
        theirs = self._program(schema, trainable).failure
        stages = self._stack.stages
        if theirs and stages.index(theirs.stage) <= stages.index(failure.stage):
            return None
        return f"it gets past this stage only when trainable; {' '.join(failure.error.split())}"
