"""An op's parameters, as its torch schema states them."""

from typing import Any

import msgspec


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

    def is_default(self, value: object) -> bool:
        return not self.required and type(value) is type(self.default) and value == self.default


class Schema(msgspec.Struct, frozen=True):
    op: str
    parameters: tuple[Parameter, ...]
    returns: int

    @property
    def written(self) -> tuple[str, ...]:
        """Arguments that the op may update. Outcomes list them after the returned tensors."""
        return tuple(parameter.name for parameter in self.parameters if parameter.written)

    def output_name(self, output: int) -> str:
        return f"output {output}" if output < self.returns else self.written[output - self.returns]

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
        return Schema(self.op, (*positional, *keywords), self.returns)

    def without_defaults(self, args: dict[str, Any]) -> dict[str, Any]:
        return {p.name: args[p.name] for p in self.parameters if not p.is_default(args[p.name])}
