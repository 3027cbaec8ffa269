"""Loads a target together with the ops that it and the user bring."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from opwitness.errors import OpwitnessError
from opwitness.fuzz.engine.contracts import contracts_by_op
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops.declared.kernelbench import declare_if_problem
from opwitness.fuzz.ops.inferred import fbgemm_examples
from opwitness.fuzz.ops.inferred.guesses import GuessingGenerator
from opwitness.fuzz.ops.inferred.inference import inferred_op, why_not_inferred, with_examples
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.fuzz.ops.registry import all_ops, find_op, find_schema, known_op, register
from opwitness.kernels_c.options import DEFAULTS, BuildOptions
from opwitness.model.case import Args
from opwitness.model.contract import Contract
from opwitness.model.names import overload_name
from opwitness.oracles import startup
from opwitness.oracles.loading.imports import load_imports
from opwitness.oracles.pytorch import internals
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.registry import prelude_of
from opwitness.oracles.targets.target import Target


@dataclass(frozen=True)
class TargetOptions:
    target: str
    imports: tuple[str, ...] = ()
    timeout: float | None = None
    build: BuildOptions = DEFAULTS
    examples: Mapping[str, Sequence[Args]] = field(default_factory=dict)
    contracts: tuple[Contract, ...] = ()
    # The configuration names another target, whose ops its contracts may name.
    is_configured_otherwise: bool = False
    device: str = ""  # Where the kernel path runs, if not on the CPU.

    def load_imports(self) -> None:
        """Load the imports alone, for a command that needs their ops and no target."""
        if self.imports:
            startup.prepare()
            prelude = prelude_of(self.target, self.build)
            loaded = load_imports(self.imports, all_ops, declare_if_problem, prelude)
            _infer(sorted(filter(internals.has_op, loaded.ops)))

    def open(self) -> Runner:
        runner = startup.open_runner(
            self.target,
            self.imports,
            self.timeout,
            self.build,
            all_ops,
            declare_if_problem,
            self.device,
        )
        target, must_match = with_its_ops(runner.target), not self.is_configured_otherwise
        contracts = contracts_by_op(self.contracts, target.left_out, must_match=must_match)
        runner.target = dataclasses.replace(target, contracts=contracts)
        return runner

    def with_examples(self, op: Op) -> Op:
        templates = [Template(op.schema, args) for args in self.examples.get(op.name, ())]
        return with_examples(op, templates) if templates else op


def _infer(names: Iterable[str]) -> dict[str, str]:
    left_out = {}
    for name in (name for name in names if name not in all_ops()):
        if reason := why_not_inferred(name):
            left_out[name] = reason
        else:
            register(inferred_op(name))
    return left_out


def with_its_ops(target: Target) -> Target:
    """Register the target's ops that lack a record. Returns it with the rest as `left_out`."""
    left_out, executor = (
        {**target.left_out, **_infer(sorted(target.user_code.ops))},
        target.executor,
    )
    if target.name == "fbgemm":
        left_out |= fbgemm_examples.register_ops(target.own_ops)
    if executor:
        foreign = (name for name in sorted(executor.ops) if not internals.is_built_in(name))
        left_out |= _infer(filter(internals.has_op, foreign))
        for op in filter(None, map(find_op, executor.supported_by_op)):
            executor.supported_by_op[op.name].check_names(op.schema)
    _give_to_guessers(target)
    return dataclasses.replace(target, left_out=left_out)


def _give_to_guessers(target: Target) -> None:
    """An op may need the threads or settings of its import, also in the guesser's own sandboxes."""
    brought = target.user_code.declared | {op for op, _ in target.user_code.kernels}
    for name in brought & all_ops().keys():
        if isinstance(generator := all_ops()[name].draw, GuessingGenerator):
            generator.target = target


def find_or_infer(name: str) -> Op:
    """The record for one overload, which is inferred if it is a custom op that has none."""
    name = overload_name(name)
    if internals.has_op(name) and not internals.is_built_in(name):
        for reason in _infer([name]).values():
            raise OpwitnessError(f"{name} cannot be fuzzed, since {reason}")
    return known_op(find_schema(name).op)
