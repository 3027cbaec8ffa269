"""What a Python kernel launched in Triton's interpreter, and what a call may ask of that."""

import msgspec

from opwitness.model.tensor import Shape

# For each autotuned kernel, by its name: a configuration, as in "BLOCK_M=64, BLOCK_N=32".
Config = tuple[tuple[str, str], ...]

GROWTH = "<growth>"  # The key under which a call holds a `Growth`, beside its arguments.
STOCK = "<stock>"  # The key for a `Config` with which to run in Triton's own interpreter.


class Launches(msgspec.Struct, frozen=True):
    """The launches of one call. The first two fields may be those of many."""

    blocks: frozenset[int] = frozenset()  # The lengths of their blocks.
    offered: frozenset[tuple[str, str]] = frozenset()  # Each autotuned kernel and configuration.
    count: int = 0  # The code may also have returned, or failed, before any launch.
    chosen: Config = ()  # What it ran with.
    work: int = 0  # In statements, of which a second takes about ten thousand.
    obstacle: str = ""  # What the interpreter could not run, as in "inline assembly".
    refusal: str = ""  # Why a kernel does not compile.
    unrestored: str = ""  # An argument that autotuning has updated more than once.
    is_without_tf32: bool = False  # A product was exact, where a GPU would round its factors.
    is_past_grid: bool = False  # A launch had more programs than CUDA allows.
    shows_in_stock: bool = False  # Of a witness: Triton's own interpreter shows its defect too.

    def __or__(self, other: "Launches") -> "Launches":
        return Launches(self.blocks | other.blocks, self.offered | other.offered)

    @property
    def tuned(self) -> Config:
        """The chosen configurations, of the kernels that had a choice of constants."""
        return tuple(each for each in self.chosen if each in self.offered)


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
