"""Declares a plain function or a module as a kernel, given its reference and some calls."""

import contextlib
import dis
import itertools
import random
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from opwitness.errors import OpwitnessError
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops.declared import scaling, signatures
from opwitness.fuzz.ops.declared.calls import Calls, run_calls
from opwitness.fuzz.ops.declared.records import declared_record
from opwitness.fuzz.ops.declared.signatures import Behaviour, Example
from opwitness.fuzz.ops.inferred.live_calls import UnholdableError, case_arguments
from opwitness.model.search_space import SearchSpace
from opwitness.model.supported import parse_supported
from opwitness.oracles.numerics.simulated import Simulated
from opwitness.oracles.op_spec import Function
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
    dtypes = {tensor.dtype for each in bound for tensor in tensors_of(each.values)}
    record = declared_record(
        schema,
        reference,
        calls and partial(_with_defaults, calls, kernel, reference, bound[0]),
        held,
        contract,
        tolerance=Simulated(widest="float64" if torch.float64 in dtypes else "float32"),
        eager_decides=True,
        leaves_strides_open=True,
    )
    # With `calls`, every rank and dtype that is drawn is one that the user has asked for.
    usual = None if calls else [tensors_of(each.values) for each, _ in ran]
    return Declaration(record, partial(_call_kernel, kernel, usual), f"{supports} legal")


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
        function = kernel.func if isinstance(kernel, partial) else kernel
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
    signature = signatures.signature_of(reference)
    parameters = signature.parameters if signature else {}
    defaults = {k: p.default for k, p in parameters.items() if p.default is not p.empty}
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


def _call_kernel(
    kernel: Function,
    examples: Sequence[Sequence[torch.Tensor]] | None,
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Call the kernel. It may decline what only the reference, and no example, says is legal."""
    given = tensors_of((args, kwargs))
    try:
        with torch.no_grad():
            return kernel(*args, **kwargs)
    except (MemoryError, torch.OutOfMemoryError):
        raise
    except Exception as error:
        alike = [each for each in examples or () if _kinds(each) == _kinds(given)]
        is_of_a_new_kind = examples is not None and not alike
        is_unusual = not all(each.is_contiguous() for each in given) or (
            bool(alike) and not any(_keeps_ties(each, given) for each in alike)
        )
        if is_of_a_new_kind or (is_unusual and _is_deliberate(error)):
            raise NotImplementedError(str(error)) from error
        raise


def _kinds(tensors: Sequence[torch.Tensor]) -> list[object]:
    return [(each.dtype, each.ndim) for each in tensors]


def _keeps_ties(example: Sequence[torch.Tensor], given: Sequence[torch.Tensor]) -> bool:
    """Whether the sizes that are equal in the example are equal in this call too."""
    old, new = ([size for tensor in each for size in tensor.shape] for each in (example, given))
    return len(set(zip(old, new, strict=True))) == len(set(old))


def _is_deliberate(error: Exception) -> bool:
    """Whether it comes of an `assert` or a `raise`, and not of an operation that failed."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    return dis.opname[frame.f_code.co_code[frame.f_lasti]] == "RAISE_VARARGS"
