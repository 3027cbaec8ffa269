"""The executor of a compiler stack, which takes any functional op."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from opwitness.errors import OpwitnessError
from opwitness.model import argument_roles
from opwitness.model.case import Case, tensors_in
from opwitness.model.dtypes import COMPLEX_PARTS, FLOAT8S
from opwitness.model.effort import SPARING
from opwitness.model.lowering import has_one_program
from opwitness.model.origin import LoweredOrigin
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Schema
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import SupportedInputs
from opwitness.model.tensor import Spec, Tensor, channels_last_spec
from opwitness.oracles.executor import Capabilities, Executor, Request, Results, as_results
from opwitness.oracles.loading.fork_server import Loaded, LoadingForkServer
from opwitness.oracles.loading.imports import NO_IMPORTS, Imports
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.pytorch import internals
from opwitness.oracles.sandbox.process import Batch, Sandbox
from opwitness.oracles.targets.compilers.programs import (
    IR_MARK,
    STAGE_MARK,
    Programs,
    structure_key,
)
from opwitness.oracles.targets.compilers.stack import Failure, Stack, outcome_of

_PROBE = "aten.add.Tensor"
_PROBE_SECONDS = 600
_EFFORT = replace(
    SPARING,
    draws_per_structure=5,
    pays_per_payload=False,
    skipped_share=0.8,
    patience=0,
    shrinking_ratio=1,
    share_elsewhere=(1 / 8, 1 / 8),
)
_SIZE_ODDS = (0.5, 0.5, 0)  # Small structures compile sooner.


def _has_usual_strides(spec: Spec) -> bool:
    return spec.is_plain or spec == channels_last_spec(spec.dtype, spec.shape)


class CompilerExecutor(Executor):
    def __init__(self, stack: Stack, imports: Imports = NO_IMPORTS) -> None:
        self._stack = stack
        self.capabilities = Capabilities(
            takes_any_size=False,
            flushes_subnormals=stack.flushes_subnormals,
            compiles=True,
            effort=replace(_EFFORT, programs=stack.shrinking_budget),
            default_tolerance=stack.default_tolerance,
        )
        # Lowered code trusts its inputs, as the model's own checks have been traced away.
        self._supported = SupportedInputs(layouts=stack.layouts, is_trusting=True)
        self.origin = LoweredOrigin(
            stack.driver, dict(stack.options), stack.stages, stack.lowerings
        )
        self._sandbox = Sandbox(
            LoadingForkServer("--import", partial(Loaded, Programs(stack)), imports),
            may_compile=False,  # Each call's limit has the time for that already.
            leaks_as=None,  # A compiler's caches grow by design.
            headings=[STAGE_MARK.strip().encode()],
        )
        self.sandboxes = [self._sandbox]
        self._warm_up()

    def _warm_up(self) -> None:
        """Lower an addition here, so that every fork inherits the seconds of imports.

        A stack that cannot add two tensors would otherwise pass by supporting nothing.
        """
        schema, tensor = internals.schema_of(_PROBE), Tensor.of([1, 2], "float32")
        case = Case(_PROBE, (schema.with_defaults({"self": tensor, "other": tensor}),))
        streams = [os.dup(1), os.dup(2)]
        with tempfile.TemporaryFile() as log:
            try:
                for stream in (1, 2):
                    os.dup2(log.fileno(), stream)
                outcome = Programs(self._stack).rehearse(schema, case)
            finally:
                for stream, saved in enumerate(streams, 1):
                    os.dup2(saved, stream)
                    os.close(saved)
        torch.set_num_threads(1)
        if outcome is None:
            try:
                outcome = self.run_one(
                    OpSpec(schema, (), lambda _: ()), _PROBE_SECONDS, case.first_call
                )
            finally:
                self.close()
        if not outcome.ok:
            raise OpwitnessError(
                f"the target cannot lower and run even an addition: {outcome.message}"
            )

    def implements(self, schema: Schema) -> bool:
        if schema.returned == "scalar" or not internals.has_op(schema.op):
            return False
        return not internals.schema_of(schema.op).written

    def supported(self, op: str) -> SupportedInputs:
        return self._supported

    @property
    def space(self) -> SearchSpace:
        lowerings = self._stack.lowerings or (None,)
        return SearchSpace(supported=self._supported, size_odds=_SIZE_ODDS, lowerings=lowerings)

    def can_express(self, case: Case) -> bool:
        args = case.first_call
        dtypes = [t.dtype for t in case.tensors.values()] + [
            v for v in args.values() if type(v) is str
        ]
        updates = argument_roles.updates_statistics(args)  # No export keeps that.
        is_laid_out = (
            str(argument_roles.memory_format(args)).startswith("channels") and self._stack.layouts
        )
        is_exotic = any(dtype in (*FLOAT8S, *COMPLEX_PARTS) for dtype in dtypes)
        is_planned = case.plan.dtypes or case.plan.shapes
        # Odd strides where they address nothing are still contiguous, but no model is given them.
        specs = [tensor.spec for call in case.calls for _, tensor in tensors_in(call)]
        is_odd = self._stack.layouts and not all(map(_has_usual_strides, specs))
        is_beyond = is_odd or updates or is_laid_out or is_exotic or is_planned
        return super().can_express(case) and not is_beyond and has_one_program(case)

    def with_call_first(self, case: Case, call: int) -> Case | None:
        """The call, and then the whole sequence, which decides which sizes are dynamic."""
        alone = super().with_call_first(case, call) if call else None
        return alone and alone.with_calls(*alone.calls, *case.calls)

    def program_of(self, case: Case) -> str:
        return structure_key(case) if self.can_express(case) else ""

    def run(self, op: OpSpec, requests: Sequence[Request]) -> Results:
        return as_results(requests, [self._run(op.schema, each) for each in requests])

    def _run(self, schema: Schema, request: Request) -> list[Outcome | tuple[Outcome, ...]]:
        """Run one request alone, since a hang would cut the time limit of those after it."""
        seconds = request.seconds + self._stack.seconds
        (answers,) = self._sandbox.run([Batch((schema, request.fill), request.cases, seconds)])
        return list(map(self._placed, answers))

    def _placed(self, answer: Outcome | tuple[Outcome, ...]) -> Outcome | tuple[Outcome, ...]:
        if not isinstance(answer, Outcome) or not answer.died:
            return answer
        stage, _, rest = answer.log.rpartition(STAGE_MARK)[2].partition("\n")
        ir, _, printed = rest.partition(IR_MARK)
        known = stage if stage in self._stack.stages else "an unknown stage"
        failure = Failure(known, "", printed, ir)
        return outcome_of(self._stack, failure, self._stack.explain(failure), answer)
