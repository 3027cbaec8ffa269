"""Finds the dtypes and layouts that an op cannot take, which the support matrix calls illegal.

It changes only the dtype or the rank of calls that eager answers. One changed call that is not
cleanly refused is enough to withhold the claim.
"""

import itertools
import random
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from opwitness.errors import MALFORMED
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.generate import draw_legal_call
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.generation.strategies.illegal import with_shape
from opwitness.model import argument_roles
from opwitness.model.case import Args, Case, has_alias, map_tensors, tensors_in
from opwitness.model.dtypes import DTYPES
from opwitness.model.paths import EAGER
from opwitness.model.search_space import SearchSpace
from opwitness.model.support import CHANNELS_LAST, STRIDED
from opwitness.model.tally import Tally
from opwitness.model.tensor import Tensor
from opwitness.oracles.confirmation import within_deadline
from opwitness.oracles.executor import Request
from opwitness.oracles.runner import Runner

_DRAWS, _SAMPLES, _LEAST_SAMPLES = 40, 6, 3
_MOST_ELEMENTS = 400
_CHANNELS_LAST_RANKS = (4, 5)
_SHARE_OF_THE_RUN, _LEAST_SECONDS = 0.02, 0.3
_LEAST_CASES = 100  # In a run of a set number of cases. Fewer cost less than this check does.


def note_illegal_inputs(
    context: WorkerContext, tallies: Mapping[str, Tally], seconds: float | None
) -> None:
    """Set each tally's `illegal`. After a run of `seconds`, it stops at a fiftieth of that."""
    deadline = seconds and time.time() + max(seconds * _SHARE_OF_THE_RUN, _LEAST_SECONDS)
    with context.runner as runner, np.errstate(all="ignore"):
        for name, op in context.ops.items():
            if deadline and time.time() > deadline:
                return
            if (
                tallies[name].cases >= (1 if seconds else _LEAST_CASES)
                and not tallies[name].illegal
            ):
                found = within_deadline(runner, deadline, partial(illegal_inputs, runner, op))
                tallies[name].illegal = found or ()


def illegal_inputs(runner: Runner, op: Op) -> tuple[str, ...]:
    """The dtypes that the op's first tensor cannot have, and the layouts that none can."""
    calls = _legal_calls(runner, op)
    small = (args for args in calls if _is_fit(args))
    drawn = list(itertools.islice(small, _SAMPLES))
    statuses = _statuses(runner, op, drawn)
    samples = [args for args, status in zip(drawn, statuses, strict=True) if status == "ok"]
    if len(samples) < _LEAST_SAMPLES:
        return ()
    dtypes = [dtype for dtype in DTYPES if all(_dtype_of(args) != dtype for args in samples)]
    for at, args in enumerate(samples):
        # Values that a cast turns to zero may be refused for that alone, as a divisor is.
        changed = {each: list(_in_dtype(op, args, each, at % 2 == 0)) for each in dtypes}
        answers = iter(_statuses(runner, op, [each for some in changed.values() for each in some]))
        dtypes = [d for d, some in changed.items() if {next(answers) for _ in some} == {"refused"}]
    return tuple(sorted([*dtypes, *_illegal_layouts(op, samples, calls)]))


def _legal_calls(runner: Runner, op: Op) -> Iterator[Args]:
    source = random.Random(0)
    for _ in range(_DRAWS):
        if case := draw_legal_call(RandomDraw(source, 1), op, SearchSpace(), runner.results_of):
            yield case.first_call


def _is_fit(args: Args) -> bool:
    """Whether a call is cheap, and not so empty that a kernel returns before it sees the dtype."""
    sizes = [tensor.numel for _, tensor in tensors_in(args)]
    return not has_alias(args) and all(sizes[:1]) and sum(sizes) <= _MOST_ELEMENTS


def _statuses(runner: Runner, op: Op, calls: Sequence[Args]) -> list[str]:
    """For each call, "ok", "refused" if the rules or eager refuse it, or else "unknown"."""
    spec = runner.target.adopt(op.spec)
    found = [_by_the_rules(op, args) for args in calls]
    # A stand-in is no authority on what its op accepts.
    asked = [at for at, status in enumerate(found) if status != "refused" and spec.is_torch_op]
    requests = [Request([Case(op.name, (calls[at],))], (), runner.time_limit) for at in asked]
    for at, cases in zip(asked, runner.executors[EAGER].run(spec, requests), strict=True):
        outcome = cases[0][0]
        is_refused = outcome.status in ("rejected", "unsupported")
        found[at] = "ok" if outcome.ok else "refused" if is_refused else "unknown"
    return found


def _by_the_rules(op: Op, args: Args) -> str:
    try:
        rule = op.spec.broken_rule(args)
    except MALFORMED:
        return "unknown"
    return "ok" if rule is None else "refused" if rule.enforced else "unknown"


def _leading(args: Args) -> tuple[str, Tensor] | None:
    tensors = (each for each in tensors_in(args) if not argument_roles.is_condition(each[0]))
    return next(tensors, None)


def _dtype_of(args: Args) -> object:
    return leading[1].dtype if (leading := _leading(args)) else args.get("dtype") or "float32"


def _in_dtype(op: Op, args: Args, dtype: str, with_ones: bool) -> Iterator[Args]:
    """The call with the dtype in its first tensor, in those of a like dtype, and in every one."""
    if not (leading := _leading(args)):
        if "dtype" in args:
            yield args | {"dtype": dtype}
        return
    first, old = leading[0], leading[1].dtype

    def cast(labels: set[str], label: str, tensor: Tensor) -> Tensor:
        if label not in labels:
            return tensor
        plain = tensor.contiguous()
        plain = Tensor.laid_out(plain.spec, np.ones_like(plain.flat)) if with_ones else plain
        return plain.astype(dtype)

    tensors = dict(tensors_in(args))
    alike = {label for label, tensor in tensors.items() if tensor.dtype == old}
    named = {name: dtype for name, v in args.items() if isinstance(v, str) and v in DTYPES}
    # In place, a number must be of the tensor's own kind.
    one = {"bool": True, "int": 1}.get(DTYPES[dtype].kind, 1.0)
    numbers = [p.name for p in op.schema.parameters if p.type == "Scalar" and not p.is_list]
    ones = {name: one for name in numbers if args[name] is not None}
    tried: list[Args] = []
    for labels in (alike, {first}, alike | set(op.schema.outs), set(tensors)):
        changed = map_tensors(args, partial(cast, labels))
        required = {p.name: changed[p.name] for p in op.schema.parameters if p.required}
        for each in (changed, changed | named | ones, op.schema.with_defaults(required)):
            if each not in tried and _dtype_of(each) == dtype:
                tried.append(each)
                yield each


def _illegal_layouts(op: Op, samples: Sequence[Args], others: Iterable[Args]) -> list[str]:
    names = {each.name for each in op.schema.parameters if each.type == "Tensor"}
    if not names:
        return [CHANNELS_LAST, STRIDED]
    tried: set[str] = set()
    for args in itertools.chain(samples, others):
        tensors = dict(tensors_in(args))
        if any(tensor.ndim >= min(_CHANNELS_LAST_RANKS) for tensor in tensors.values()):
            return []
        for rank, labels in itertools.product(_CHANNELS_LAST_RANKS, [*zip(tensors), tensors]):
            raised = map_tensors(args, partial(_with_rank, rank, set(labels)))
            if _by_the_rules(op, raised) != "refused":
                return []
        tried.update(label.partition("[")[0] for label in tensors)
    return [CHANNELS_LAST] if tried >= names else []


def _with_rank(rank: int, labels: set[str], label: str, tensor: Tensor) -> Tensor:
    shape = (1,) * (rank - tensor.ndim) + tensor.shape
    return with_shape(tensor, shape) if label in labels else tensor
