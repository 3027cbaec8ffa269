"""An op's parameters, as its torch schema states them."""

from collections.abc import Collection
from functools import cached_property
from typing import Any, Literal

import msgspec

# Arguments of these types are held by name, as dtypes are. A case runs on the CPU alone.
NAMED_VALUES = {
    "MemoryFormat": ("contiguous_format", "preserve_format", "channels_last", "channels_last_3d"),
    "Layout": ("strided",),
    "Device": ("cpu",),
}


# A factory's `out=` form takes these from `out`.
_TENSOR_OPTIONS = ("dtype", "layout", "device", "pin_memory")


class Parameter(msgspec.Struct, frozen=True):
    name: str
    type: str  # Of the value or, for a list, of its items: "Tensor", "int", "ScalarType"...
    is_list: bool = False
    optional: bool = False
    optional_items: bool = False
    required: bool = True
    default: Any = None
    keyword_only: bool = False
    written: bool = False
    is_out: bool = False  # Only written, as `out=` is.

    def is_default(self, value: object) -> bool:
        return not self.required and type(value) is type(self.default) and value == self.default


class Schema(msgspec.Struct, frozen=True, dict=True):
    op: str
    parameters: tuple[Parameter, ...]
    returns: int  # Not counting arguments that are returned again.
    returned: Literal["tensors", "list", "scalar"] = "tensors"
    is_random: bool = False
    text: str = ""  # For an op with no built-in record, which its case files must describe.

    @cached_property
    def is_aten(self) -> bool:
        return self.op.startswith("aten.")

    @cached_property
    def written(self) -> tuple[str, ...]:
        """Arguments that the op may update. Outcomes list them after the returned tensors."""
        updated = (p.name for p in self.parameters if p.written and not p.is_out)
        return (*self.outs, *updated)

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    @cached_property
    def outs(self) -> tuple[str, ...]:
        return tuple([parameter.name for parameter in self.parameters if parameter.is_out])

    @cached_property
    def tensor_names(self) -> tuple[str, ...]:
        return tuple([p.name for p in self.parameters if p.type == "Tensor"])

    @cached_property
    def has_listed_outputs(self) -> bool:
        """Whether its outputs are items of lists, so that their number depends on the call."""
        return self.returned == "list" or any(p.written and p.is_list for p in self.parameters)

    @cached_property
    def writes_result(self) -> bool:
        return not self.returns and bool(self.written)

    @property
    def inputs(self) -> list[tuple[str, str, bool, bool]]:
        given = (p for p in self.parameters if not p.is_out)
        return [
            (p.name, p.type.replace("SymInt", "int"), p.is_list, p.optional_items) for p in given
        ]

    def is_out_form_of(self, functional: "Schema") -> bool:
        inputs = functional.inputs
        if "device" in functional.names:
            inputs = [each for each in inputs if each[0] not in _TENSOR_OPTIONS]
        updates_same = self.written[len(self.outs) :] == functional.written
        takes_lists = {p.is_list for p in self.parameters if p.is_out}
        is_fit = takes_lists == {functional.returned == "list"} and updates_same
        return len(self.outs) == functional.returns > 0 and self.inputs == inputs and is_fit

    def is_returned(self, output: int) -> bool:
        return output < self.returns or self.returned == "list"

    def outputs(self, returned: list[Any], args: dict[str, Any]) -> list[Any]:
        """What an outcome lists: the returned tensors, and then the written arguments."""
        outputs = [] if self.writes_result else list(returned)
        for name in self.written:
            outputs += args[name] if isinstance(args[name], tuple | list) else [args[name]]
        return outputs

    def writing(self, names: Collection[str]) -> "Schema":
        """The schema of an op that also writes these arguments."""
        marked = (
            msgspec.structs.replace(p, written=p.written or p.name in names)
            for p in self.parameters
        )
        return msgspec.structs.replace(self, parameters=tuple(marked))

    def with_defaults(self, args: dict[str, Any]) -> dict[str, Any]:
        return {
            p.name: args[p.name] if p.required else args.get(p.name, p.default)
            for p in self.parameters
        }

    def as_dispatched(self, args: dict[str, Any]) -> "Schema":
        """The parameters that torch's dispatcher passes on to Python: no needless defaults."""
        given = self.without_defaults(args)
        positional = [p for p in self.parameters if not p.keyword_only]
        while positional and positional[-1].name not in given:
            positional.pop()
        keywords = [p for p in self.parameters if p.keyword_only and p.name in given]
        return msgspec.structs.replace(self, parameters=(*positional, *keywords))

    def without_defaults(self, args: dict[str, Any]) -> dict[str, Any]:
        return {p.name: args[p.name] for p in self.parameters if not p.is_default(args[p.name])}
