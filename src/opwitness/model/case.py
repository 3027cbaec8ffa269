"""A case: one or more concrete calls to one instance of one op."""

import hashlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal

import msgspec

from opwitness.model.effort import FULL, Effort
from opwitness.model.launches import Config
from opwitness.model.schema import Schema
from opwitness.model.tensor import Shape, Spec, Tensor

# Every parameter of the schema, in its order. A value is a `Tensor`, a number, a bool, a string
# (a dtype is its name), `None`, a tuple of those, or an `Alias`. A number may stand for a tensor.
Args = dict[str, Any]

PlanSource = Literal["eager", "fake"]
Inference = Literal["symbolic", "meta"]
Lowering = Literal["own-decompositions", "frozen", "trainable"]


class Alias(msgspec.Struct, frozen=True):
    """The very tensor that is passed for another argument."""

    name: str


class Derivation(msgspec.Struct, frozen=True, omit_defaults=True):
    """The settings with which a derived call changes a case. A case file has them in its plan."""

    key: ClassVar[str]
    effort: ClassVar[Effort] = FULL
    time_factor: ClassVar[int] = 1  # How much longer than the case a right kernel may take.

    def as_run(self, case: "Case", scale: int) -> "Case":
        """The calls that the code was really given, for a repro. `scale` is the problem's."""
        return case


class Plan(msgspec.Struct, frozen=True):
    """How a case is run, and how a caller allocates its outputs if not as `source` gives them."""

    source: PlanSource | None = None  # `None` tries both.
    dtypes: tuple[str | None, ...] = ()
    shapes: tuple[Shape | None, ...] = ()
    bounds: tuple[tuple[str, Shape], ...] = ()  # The largest shape planned for an input.
    # How the fake path infers, if not with FakeTensor at each call's own sizes.
    inference: Inference | None = None
    lowering: Lowering | None = None  # How a target that lowers the op does so, if not as usual.
    derived: tuple[Derivation, ...] = ()  # Each applies to the result of those before it.
    # Each call has an instance of its own, so they share only the process, and may differ freely.
    separate: bool = False
    vector_bits: int = 0  # The width of a processor's scalable vectors, if not the least.
    # Its arguments may not fit one another, so it must only not crash. Inputs end at a guard page.
    malformed: bool = False
    config: Config = ()  # For autotuned Triton kernels. One that is not named takes its first.


class Case(msgspec.Struct, frozen=True):
    op: str
    calls: tuple[Args, ...]
    plan: Plan = Plan()

    @property
    def first_call(self) -> Args:
        """The first call. Other calls to one instance share its dtypes, ranks and options."""
        return self.calls[0]

    @property
    def tensors(self) -> dict[str, Tensor]:
        """The first call's tensors, by their labels."""
        return dict(tensors_in(self.first_call))

    @property
    def elements(self) -> int:
        return sum(tensor.numel for args in self.calls for _, tensor in tensors_in(args))

    @property
    def largest(self) -> int:
        """The elements of its largest tensor."""
        return max((t.numel for args in self.calls for _, t in tensors_in(args)), default=0)

    @property
    def is_vast(self) -> bool:
        """Whether a tensor is too large to fill, so that its storage is only reserved."""
        specs = (tensor.spec for args in self.calls for _, tensor in tensors_in(args))
        return any(spec.is_far or spec.is_tail_only for spec in specs)

    @property
    def is_dynamic(self) -> bool:
        """Whether the kernel is planned for other sizes than it is called with."""
        return (len(self.calls) > 1 and not self.plan.separate) or bool(self.plan.bounds)

    def with_calls(self, *calls: Args) -> "Case":
        return Case(self.op, calls, self.plan)

    def with_plan(self, **changes: Any) -> "Case":
        return Case(self.op, self.calls, msgspec.structs.replace(self.plan, **changes))


def plan_fields(plan: Plan) -> dict[str, Any]:
    """The fields that are set, under their keys in a case file."""
    fields = {
        "from": plan.source,
        "dtypes": plan.dtypes,
        "shapes": plan.shapes,
        "bounds": dict(plan.bounds),
        "inference": plan.inference,
        "lowering": plan.lowering,
        **{each.key: msgspec.to_builtins(each) for each in plan.derived},
        "separate": plan.separate,
        "vector_bits": plan.vector_bits,
        "malformed": plan.malformed,
        "config": dict(plan.config),
    }
    return {key: value for key, value in fields.items() if value}


def content_digest(case: Case) -> str:
    """A hash that is equal for cases that are equal to the bit."""
    digest = hashlib.sha256(
        repr((case.op, plan_fields(case.plan), *map(structure_of, case.calls))).encode()
    )
    for args in case.calls:
        for _, tensor in tensors_in(args):
            digest.update(tensor.data)
    return digest.hexdigest()


def tensors_in(args: Args) -> Iterator[tuple[str, Tensor]]:
    """Each tensor with its label: `name`, or `name[position]` inside a list."""
    for name, value in args.items():
        if type(value) is Tensor:
            yield name, value
        elif type(value) is tuple:
            for position, item in enumerate(value):
                if type(item) is Tensor:
                    yield f"{name}[{position}]", item


def map_tensors(args: Args, change: Callable[[str, Tensor], Any]) -> Args:
    """A copy of `args` with `change(label, tensor)` in place of each tensor."""
    changed = dict(args)
    for name, value in args.items():
        if type(value) is Tensor:
            changed[name] = change(name, value)
        elif type(value) is tuple:
            changed[name] = tuple(
                change(f"{name}[{position}]", item) if type(item) is Tensor else item
                for position, item in enumerate(value)
            )
    return changed


def with_label(name: str, value: object) -> list[tuple[str, Any]]:
    """An argument with its label, or each item of a list with its own."""
    if isinstance(value, tuple | list):
        return [(f"{name}[{position}]", item) for position, item in enumerate(value)]
    return [(name, value)]


def name_in(label: str) -> str:
    """The argument that a label belongs to."""
    return label.partition("[")[0]


def written_labels(schema: Schema, args: Args) -> list[str]:
    """The labels of the tensors that a call may update, in the order of its outcome."""
    return [label for name in schema.written for label, _ in with_label(name, args[name])]


def output_name(schema: Schema, args: Args, output: int) -> str:
    labels = written_labels(schema, args)
    if schema.is_returned(output) or output >= schema.returns + len(labels):
        return f"output {output}"
    return labels[output - schema.returns]


def has_number_for_tensor(schema: Schema, args: Args) -> bool:
    return any(isinstance(args[name], int | float | complex) for name in schema.tensor_names)


def has_complex_number(args: Args) -> bool:
    values = (item for name, value in args.items() for _, item in with_label(name, value))
    return any(type(each) is complex for each in values)


def has_alias(args: Args) -> bool:
    return any(type(value) is Alias for value in args.values())


def without_aliases(args: Args) -> Args:
    return {name: args[v.name] if type(v) is Alias else v for name, v in args.items()}


def structure_of(args: Args) -> Args:
    """The call without its payloads: a `Spec` in place of each tensor."""
    return {name: _structure(value) for name, value in args.items()}


def _structure(value: Any) -> Any:
    if type(value) is tuple:
        return tuple([item.spec if type(item) is Tensor else item for item in value])
    return value.spec if type(value) is Tensor else value


def upper_bounds(case: Case) -> dict[str, Shape]:
    """The largest shape that each input takes in any call, or is planned for."""
    bounds = dict(case.plan.bounds)
    for args in case.calls:
        for label, tensor in tensors_in(args):
            bounds[label] = tuple(map(max, bounds.get(label, tensor.shape), tensor.shape))
    return bounds


def tidy_bounds(case: Case) -> Case:
    """Keep only the bounds that exceed what the calls need."""
    if not case.plan.bounds:
        return case
    bounds, needed = upper_bounds(case), upper_bounds(case.with_plan(bounds=()))
    extra = [(label, bounds[label]) for label, shape in needed.items() if bounds[label] != shape]
    return case.with_plan(bounds=tuple(extra))


def planning_args(case: Case) -> Args:
    """What a kernel is planned with: the first call, with every input at its upper bound."""
    bounds = upper_bounds(case)
    return map_tensors(
        case.first_call, lambda label, t: Tensor(Spec.contiguous(t.dtype, bounds[label]), b"")
    )


def first_difference(schema: Schema, first: Args, later: Args) -> str | None:
    """The argument that keeps two calls from sharing an instance: only sizes may change."""
    for parameter in schema.parameters:
        one, other = (_fixed(args[parameter.name], parameter.type) for args in (first, later))
        if repr(one) != repr(other):
            return parameter.name
    return None


def _fixed(value: object, kind: str) -> object:
    if isinstance(value, tuple):
        return [_fixed(item, kind) for item in value]
    if isinstance(value, Tensor):
        return value.dtype, value.ndim
    return value is None if kind == "SymInt" else value
