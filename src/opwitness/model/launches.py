"""What a Python kernel launched in Triton's interpreter."""

import msgspec

# For each autotuned kernel, by its name: a configuration, as in "BLOCK_M=64, BLOCK_N=32".
Config = tuple[tuple[str, str], ...]


class Launches(msgspec.Struct, frozen=True):
    """The launches of one call, or of many."""

    blocks: frozenset[int] = frozenset()  # The lengths of their blocks.
    offered: frozenset[tuple[str, str]] = frozenset()  # Each autotuned kernel and configuration.
    chosen: Config = ()  # Of one call: what it ran with.
    obstacle: str = ""  # Of one call: what the interpreter could not run, as in "inline assembly".

    def __or__(self, other: "Launches") -> "Launches":
        return Launches(self.blocks | other.blocks, self.offered | other.offered)
