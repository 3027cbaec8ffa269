"""What an argument means, where only ATen's naming conventions say so."""

from collections.abc import Sequence

from opwitness.model.case import Args, tensors_in

OUTPUT_MASK = "output_mask"  # Of a backward op: which gradients the caller asks for.
_MEMORY_FORMAT = "memory_format"
# Python's `x + 1` reaches such an op with the number itself where its schema has a tensor.
_TAKE_NUMBERS = frozenset(
    "add sub subtract mul multiply div divide true_divide floor_divide".split()  # noqa: SIM905
)


def may_be_numbers(op: str) -> tuple[str, ...]:
    """The tensor arguments in whose place torch takes a number."""
    namespace, name, *_ = op.split(".")
    return ("other",) if namespace == "aten" and name.removesuffix("_") in _TAKE_NUMBERS else ()


def wanted_outputs(args: Args) -> Sequence[bool] | None:
    """Which gradients a backward op is asked for; `None` for any other op."""
    return args.get(OUTPUT_MASK)


def memory_format(args: Args) -> str | None:
    """The layout in which the call asks for its result, if it names one."""
    return args.get(_MEMORY_FORMAT)


def has_size_and_layout(names: Sequence[str]) -> bool:
    """Whether these are the parameters of a factory that takes a memory format."""
    return {"size", _MEMORY_FORMAT} <= set(names)


def names_dimensions(name: str) -> bool:
    return name.startswith("dim")


def dimensions_to_name(op: str, args: Args) -> int:
    """How many dimensions a call's `dim` chooses among: its first tensor's, and any new one."""
    rank = next((tensor.ndim for _, tensor in tensors_in(args)), 0)
    return rank + 1 if op.startswith(("aten.unsqueeze", "aten.stack")) else rank


def is_condition(label: str) -> bool:
    """Whether a tensor only chooses among the others, and so does not set the call's dtype."""
    return label == "condition"


def is_module_state(label: str) -> bool:
    """Whether a module would hold the tensor, as a parameter or a buffer."""
    return label.startswith(("weight", "bias", "running_")) and "[" not in label


def is_learned(label: str) -> bool:
    return label in ("weight", "bias")


def updates_statistics(args: Args) -> bool:
    """Whether a batch norm writes its running statistics, which its schema does not say."""
    return bool(args.get("training") and args.get("running_mean"))


def on_device(args: Args, device: str) -> Args:
    """The call, with a factory's result on this device."""
    return args | {"device": device} if "device" in args else args
