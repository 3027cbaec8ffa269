"""Declares a plain function or a module as a kernel, given its reference and some calls."""

import contextlib
import itertools
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from opwitness.errors import OpwitnessError
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops.declared import scaling, signatures
from opwitness.fuzz.ops.declared.calls import Calls, run_calls
from opwitness.fuzz.ops.declared.declining import call_kernel, outline_of
from opwitness.fuzz.ops.declared.hints import defaults_of
from opwitness.fuzz.ops.declared.records import declared_record
from opwitness.fuzz.ops.declared.signatures import Behaviour, Example
from opwitness.fuzz.ops.inferred.live_calls import UnholdableError, case_arguments
from opwitness.model.derivative import DerivativeRules
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import parse_supported
from opwitness.oracles.numerics.simulated import Simulated
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.nested import tensors_of

_DRAWS_FOR_TYPES, _DRAWS_TO_RUN = 40, 8


class Declaration(NamedTuple):
    record: Op
    kernel: Function  # As a sandbox calls it.
    supports: str


def declaration(
    kernel: Function,
    reference: Function,
    *,
    examples: Sequence[object] = (),
    calls: Calls | None = None,
    name: str | None = None,
    gradients: bool = False,
    contract: Mapping[str, object] | None = None,
    supports: str = "",
) -> Declaration:
    """Runs the reference on the examples, in this process, to see what it returns and writes."""
    for role, function in (("kernel", kernel), ("reference", reference)):
        if not callable(function) or isinstance(function, type):
            raise OpwitnessError(f"the {role} must be a function or a module, not {function!r:.60}")
    if not isinstance(examples, tuple | list) or not (examples or calls):
        raise OpwitnessError("give `examples=[(x, weight)]`, a list of calls, or else `calls`")
    with one_thread():
        bound = signatures.bound_examples(kernel, reference, [*examples, *_drawn(calls)])
        given, drawn = bound[: len(examples)], bound[len(examples) :]
        ran = [_run_example(reference, each, at) for at, each in enumerate(given)]
        behaviours = [behaviour for _, behaviour in ran] + _run_drawn(reference, drawn)
    schema = signatures.schema_for(_name(kernel, name), bound, behaviours, (kernel, reference))
    try:
        held = [case_arguments(schema, (), example.values) for example, _ in ran]
    except UnholdableError as error:
        raise OpwitnessError(f"an example of {schema.op}: {error}") from None
    parse_supported(supports, schema.op).check_names(schema)
    record = declared_record(
        schema,
        reference,
        calls and partial(_with_defaults, calls, kernel, reference, bound[0]),
        held,
        contract,
        tolerance=Simulated(),
        takes_float64=False,  # Most kernels compute in float32, and were never meant for it.
        eager_decides=True,
        leaves_strides_open=True,
        derivatives=DerivativeRules(gradients, _needing_gradients(given)),
    )
    outlines = None if calls else [outline_of(each.values.values()) for each, _ in ran]
    return Declaration(record, partial(call_kernel, kernel, outlines), f"{supports} legal")


def _needing_gradients(examples: Sequence[Example]) -> tuple[str, ...]:
    """The arguments that have `requires_grad` in some example."""
    values = (item for each in examples for item in each.values.items())
    names = (name for name, value in values if any(t.requires_grad for t in tensors_of(value)))
    return tuple(dict.fromkeys(names))


@contextlib.contextmanager
def one_thread() -> Iterator[None]:
    """Hold torch to one thread, since a fork could otherwise hang."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _name(kernel: Function, name: str | None) -> str:
    if name is None:
        function = kernel.func if isinstance(kernel, partial) else internals.as_written(kernel)
        own = getattr(function, "__name__", type(function).__name__)
        return own if re.fullmatch(r"[A-Za-z_]\w*", own, re.ASCII) else "kernel"
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII)):
        raise OpwitnessError(f"name must be made of letters, digits and underscores, not {name!r}")
    return name


def _drawn(calls: Calls | None) -> Iterator[object]:
    source = random.Random(0)
    for _ in range(_DRAWS_FOR_TYPES if calls else 0):
        draw = RandomDraw(source, 1)
        draw.space = SearchSpace(size_odds=(0, 0, 0))
        assert calls
        yield run_calls(calls, draw)[0]


def _with_defaults(
    calls: Calls, kernel: Function, reference: Function, first: Example, drawer: Any
) -> Mapping[str, object]:
    """What `calls` gives, with the reference's default for each option that it leaves out."""
    given = calls(drawer)
    named = given if isinstance(given, Mapping) else dict(zip(first.values, given, strict=False))
    defaults = defaults_of(reference)
    return {name: defaults[name] for name in first.values if name in defaults} | dict(named)


def _run_example(reference: Function, example: Example, at: int) -> tuple[Example, Behaviour]:
    """The example, scaled down if it is large, and what the reference does with it."""
    ways = list(scaling.resizings(example.values))
    scaled = (example._replace(values=scaling.cut_down(example.values, way)) for way in ways)
    for each in itertools.islice(scaled, max(len(ways) - 1, 0)):
        with contextlib.suppress(Exception):
            return each, signatures.behaviour_on(reference, each)
    if (last := next(scaled, None)) is None:
        raise OpwitnessError(f"examples[{at}] is too large, and cannot be scaled down")
    what = f"examples[{at}]" + (", which is too large, however it is scaled down" * bool(ways[-1]))
    return last, signatures.behaviour_or_error(reference, last, what)


def _run_drawn(reference: Function, drawn: Sequence[Example]) -> list[Behaviour]:
    behaviours = []
    for each in drawn[:_DRAWS_TO_RUN]:
        with contextlib.suppress(Exception):
            behaviours.append(signatures.behaviour_on(reference, each))
    if drawn and not behaviours:
        signatures.behaviour_or_error(reference, drawn[0], "the calls that `calls` draws")
    return behaviours
