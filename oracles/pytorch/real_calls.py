"""Calls a function on real torch tensors. This runs inside a sandbox."""

import errno
import math
import re
import sys
import traceback
from collections.abc import Callable, Mapping
from functools import cache, lru_cache, partial
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from opwitness.model import argument_roles
from opwitness.model.case import (
    Args,
    map_tensors,
    name_in,
    structure_of,
    tensors_in,
    without_aliases,
)
from opwitness.model.derivative import DERIVATIVE
from opwitness.model.limits import MAX_ELEMENTS, THREADED_ELEMENTS, THREADS
from opwitness.model.outcome import (
    FAILED_ALLOCATION,
    FILL,
    Outcome,
    SourceLine,
    in_their_places,
    masked,
)
from opwitness.model.schema import NAMED_VALUES, Schema
from opwitness.model.tensor import Tensor
from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.differentiation import differentiate
from opwitness.oracles.pytorch.nested import tensors_of
from opwitness.oracles.pytorch.tensors import (
    HOST,
    TORCH_DTYPES,
    FarInput,
    Memory,
    spec_of,
    tail_from_torch,
)
from opwitness.system.child import memory_limit

_Views = tuple[tuple[str, int] | None, ...]

_LIBRARIES = frozenset({"opwitness", "torch", "numpy", "triton"})
_STANDARD_LIBRARY = Path(traceback.__file__).parent
_PARTICULARS = re.compile(
    r"\b(torch\.\w+|Half|BFloat16|Float|Double|Long|Int|Short|Char|Byte|Bool)\b"
    r"|[(\[][-\d, ]*[)\]]|-?\d[\d.e+-]*"
)
_BUILD_PATH = re.compile(r"(?<![\w.])/[\w/.-]+:\d+: ")
_OUT_OF_MEMORY = re.compile(r"can't allocate memory|std::bad_alloc")
_MOST_BYTES_IF_FAR = 1 << 30  # Some ops copy the whole storage of a far input.
_MAX_MESSAGE = 400


_use_threads = lru_cache(maxsize=1)(torch.set_num_threads)


def torch_arguments(schema: Schema, built: Args) -> Args:
    """The arguments as torch takes them. `built` holds torch tensors already."""
    args = without_aliases(built) if schema.writes_result else built
    converted = {}
    for parameter in schema.parameters:
        value = args[parameter.name]
        if value is not None:
            if parameter.is_list:
                value = list(value)
            elif parameter.type == "ScalarType":
                value = TORCH_DTYPES[value]
            elif parameter.type in NAMED_VALUES:
                value = torch.device(value) if parameter.type == "Device" else getattr(torch, value)
        converted[parameter.name] = value
    return converted


def invoke(function: Function, schema: Schema, args: Args) -> Any:
    """Call `function` as the dispatcher would."""
    positional = [args[p.name] for p in schema.parameters if not p.keyword_only]
    return function(
        *positional, **{p.name: args[p.name] for p in schema.parameters if p.keyword_only}
    )


class Arguments:
    """One call's arguments as torch takes them."""

    def __init__(self, schema: Schema, args: Args, memory: Memory) -> None:
        self.inputs = {label: memory.upload(tensor) for label, tensor in tensors_in(args)}
        self.tensors = {label: given.tensor for label, given in self.inputs.items()}
        placed = (
            args if memory.device == HOST.device else argument_roles.on_device(args, memory.device)
        )
        self._schema, self._args = schema, placed
        self.built = torch_arguments(schema, map_tensors(placed, lambda k, _: self.tensors[k]))
        self.positional = [self.built[p.name] for p in schema.parameters if not p.keyword_only]
        self.keywords = {p.name: self.built[p.name] for p in schema.parameters if p.keyword_only}
        largest = max((given.spec.numel for given in self.inputs.values()), default=0)
        self.threads = THREADS if largest >= THREADED_ELEMENTS else 1
        self.is_tail_only = largest > MAX_ELEMENTS
        self.is_far = any(type(each) is FarInput for each in self.inputs.values())
        self.returns_new_tensors = False  # As an earlier payload has shown.
        self._structure = structure_of(args)

    def call_with(self, function: Function, changed: Mapping[str, torch.Tensor]) -> list[Any]:
        """Every output of a call with other tensors in place of some. It writes only to copies."""
        schema = self._schema

        def given(label: str, _: Tensor) -> torch.Tensor:
            tensor = changed.get(label, self.tensors[label])
            return tensor.clone() if name_in(label) in schema.written else tensor

        built = torch_arguments(schema, map_tensors(self._args, given))
        copies = {each.grad_fn for each in tensors_of([built[name] for name in schema.written])}
        result = invoke(function, schema, built)
        outputs = schema.outputs(
            list(result) if isinstance(result, tuple | list) else [result], built
        )
        # An argument that was written behind autograd's back has no derivative.
        stale = copies - {None}
        return [
            each.detach() if getattr(each, "grad_fn", None) in stale else each for each in outputs
        ]

    def refill(self, args: Args) -> bool:
        """Take another payload of the same structure, which is quicker than building anew."""
        if structure_of(args) != self._structure:
            return False
        for label, tensor in tensors_in(args):
            self.inputs[label].fill(tensor)
        return True


def with_memory_limit(function: Function, most_bytes: int) -> Function:

    def call(*positional: object, **keywords: object) -> object:
        with memory_limit(most_bytes):
            return function(*positional, **keywords)

    return call


def call_real(
    function: Function,
    schema: Schema,
    args: Args,
    fill: int = FILL,
    spare: list[Arguments] | None = None,
    memory: Memory = HOST,
    most_bytes: int | None = None,
) -> Outcome:
    """Make one call, during which new memory holds the byte `fill`.

    `spare` reuses the call's tensors in a batch, if the function holds on to none.
    Allocations fail once the call has added `most_bytes`, unless it holds only a tail.
    """
    memory.poison(fill)
    if DERIVATIVE in args or not (spare and (given := spare.pop()).refill(args)):
        given = Arguments(schema, args, memory)
    _use_threads(given.threads)
    if schema.is_random:
        torch.default_generator.manual_seed(0)  # A failure must repeat to be confirmed.
    most_bytes = most_bytes or (_MOST_BYTES_IF_FAR if given.is_far else None)
    if most_bytes and not given.is_tail_only:
        function = with_memory_limit(function, most_bytes)
    try:
        if asked := args.get(DERIVATIVE):
            return differentiate(partial(given.call_with, function), given.tensors, asked, memory)
        result = function(*given.positional, **given.keywords)
        if type(result) is torch.Tensor and result.is_neg():
            result.resolve_neg()  # A dtype that has no negation is refused only now.
    except Exception as error:
        outcome = refusal(error)
        if outcome.site == FAILED_ALLOCATION and (given.is_far or given.is_tail_only):
            return Outcome("unsupported", message=outcome.message)
        return outcome
    if result is NotImplemented:
        return Outcome("unsupported", message="returned NotImplemented")
    changed = [label for label, each in given.inputs.items() if each.changed()]
    written = schema.outputs([], given.built) if changed else []
    unasked = [k for k in changed if not any(given.tensors[k] is each for each in written)]
    if schema.returned == "scalar" and isinstance(result, int | float):
        result = torch.tensor(result, dtype=torch.float64 if isinstance(result, float) else None)
    if given.returns_new_tensors:
        results = result if type(result) is tuple else (result,)
        outputs = tuple([_read_whole(memory, each) for each in results])
        views: _Views = (None,) * len(outputs)
    else:
        read = tail_from_torch if given.is_tail_only else partial(_read, memory)
        outputs, views = read_results(result, schema, given.built, given.tensors, read)
    is_random = schema.is_random and not torch.get_rng_state().equal(_seeded_state())
    is_intact = not unasked and all(given.inputs[label].is_in_place for label in changed)
    if spare is not None and is_intact and not schema.outs:
        is_plain = type(result) in (tuple, torch.Tensor) and not schema.written
        is_whole = argument_roles.OUTPUT_MASK not in args and len(outputs) == len(views)
        given.returns_new_tensors = is_plain and is_whole and not any(views)
        spare.append(given)
    return Outcome(
        "ok",
        outputs,
        mutated=unasked[0] if unasked else None,
        also_mutated=tuple(unasked[1:]),
        views=views,
        is_random=is_random,
        gaps=_gaps_in(result) if len(outputs) < len(views) + len(schema.written) else (),
    )


def _gaps_in(result: object) -> tuple[int, ...]:
    results = result if isinstance(result, tuple | list) else [result]
    return tuple([at for at, each in enumerate(results) if _if_readable(each) is None])


@cache
def _seeded_state() -> torch.Tensor:
    return torch.Generator().manual_seed(0).get_state()


def _read(memory: Memory, tensor: torch.Tensor) -> Tensor | None:
    if tensor.device.type == memory.device:
        return _read_whole(memory, tensor)
    return _read_whole(HOST, tensor) if tensor.device.type == HOST.device else None


def _read_whole(memory: Memory, tensor: torch.Tensor) -> Tensor:
    """A result. Past the size limit only its metadata is read, which is enough to judge it."""
    # Not `numel`, which is cached: a kernel that writes past its output may overwrite the sizes.
    is_too_large = math.prod(tensor.shape) > MAX_ELEMENTS
    return Tensor(spec_of(tensor), b"") if is_too_large else memory.download(tensor)


def read_results(
    result: object,
    schema: Schema,
    built: Args,
    inputs: Mapping[str, torch.Tensor],
    read: Callable[[torch.Tensor], Tensor | None],
) -> tuple[tuple[Tensor, ...], _Views]:
    """The outputs of an outcome, and which input each returned tensor is a view of."""
    results = result if isinstance(result, tuple | list) else [result]
    returned = [_if_readable(each) for each in results]
    views = tuple([None if each is None else _viewed(each, inputs) for each in returned])
    tensors = [None if each is None else read(each) for each in schema.outputs(returned, built)]
    return masked(in_their_places(tensors, schema), built), views


def _if_readable(value: object) -> torch.Tensor | None:
    return value if isinstance(value, torch.Tensor) and value.layout is torch.strided else None


def _viewed(tensor: torch.Tensor, inputs: Mapping[str, torch.Tensor]) -> tuple[str, int] | None:
    storage = tensor.untyped_storage()
    for label, given in inputs.items():
        if given.untyped_storage() is storage:
            return label, int(tensor.storage_offset())
    return None


def refusal(error: Exception) -> Outcome:
    text = str(error).strip().partition("\n")[0][:_MAX_MESSAGE]
    message = f"{type(error).__name__}: {text}" if text else type(error).__name__
    if isinstance(error, NotImplementedError | internals.NO_FAKE_KERNEL):
        return Outcome("unsupported", message=message)
    if _is_failed_allocation(error):
        said = _BUILD_PATH.sub("", message)
        return Outcome("crash", message=f"failed to allocate: {said}", site=FAILED_ALLOCATION)
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if _is_users(frame):
            code = frame.f_code
            site = f"{Path(code.co_filename).name}:{line}"
            lines = (SourceLine(site, code.co_filename, line),)
            function = code.co_qualname
            return Outcome("rejected", message=message, site=site, function=function, lines=lines)
    # Within torch, the site is the message without its particulars.
    site = _PARTICULARS.sub("_", _BUILD_PATH.sub("", message))[:80]
    return Outcome("rejected", message=message, site=site)


def _is_failed_allocation(error: Exception) -> bool:
    if isinstance(error, OSError):
        return error.errno == errno.ENOMEM
    is_typed = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return is_typed or bool(_OUT_OF_MEMORY.search(str(error)))


def _is_users(frame: FrameType) -> bool:
    """Whether a frame is in the user's code. It goes by the module's name, not by its folder."""
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    file = Path(frame.f_code.co_filename)
    is_standard = package in sys.stdlib_module_names and file.is_relative_to(_STANDARD_LIBRARY)
    return package not in _LIBRARIES and not is_standard and file.is_file()
