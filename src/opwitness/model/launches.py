"""What a Python kernel launched in Triton's interpreter, and what a call may ask of that."""

import msgspec

from opwitness.model.tensor import Shape

# For each autotuned kernel, by its name: a configuration, as in "BLOCK_M=64, BLOCK_N=32".
Config = tuple[tuple[str, str], ...]

GROWTH = "<growth>"  # The key under which a call holds a `Growth`, beside its arguments.


class Launches(msgspec.Struct, frozen=True):
    """The launches of one call. The first two fields may be those of many."""

    blocks: frozenset[int] = frozenset()  # The lengths of their blocks.
    offered: frozenset[tuple[str, str]] = frozenset()  # Each autotuned kernel and configuration.
    chosen: Config = ()  # What it ran with.
    obstacle: str = ""  # What the interpreter could not run, as in "inline assembly".
    remark: str = ""  # What a reader of its finding could not guess.
    is_without_tf32: bool = False  # A product was exact, where a GPU would round its factors.
    is_past_grid: bool = False  # A launch had more programs than CUDA allows.

    def __or__(self, other: "Launches") -> "Launches":
        return Launches(self.blocks | other.blocks, self.offered | other.offered)


def config_in_words(config: Config) -> str:
    return " and ".join(f"the configuration {text} of {kernel}" for kernel, text in config)


class Growth(msgspec.Struct, frozen=True):
    """Gives one of a call's sizes another value. A tensor that changes holds zeros."""

    dims: tuple[tuple[str, int], ...]  # Each a tensor's label and one of its dimensions.
    options: tuple[tuple[str, int], ...]  # Each an integer's name, and its position in a list.
    size: int
    backward: bool = False  # Whether to run the backward pass too.

    def shape_of(self, label: str, shape: Shape) -> Shape:
        return tuple(self.size if (label, dim) in self.dims else n for dim, n in enumerate(shape))

    def with_options(self, args: dict[str, object]) -> dict[str, object]:
        changed = dict(args)
        for name, at in self.options:
            old = changed[name]
            is_list = isinstance(old, tuple)
            changed[name] = (*old[:at], self.size, *old[at + 1 :]) if is_list else self.size  # type: ignore[index]
        return changed
