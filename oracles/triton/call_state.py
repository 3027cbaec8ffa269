"""What the launches of one call to a Python kernel share."""

from dataclasses import dataclass, field

import torch

from opwitness.model.launches import Config, Launches
from opwitness.oracles.triton.errors import Fault, Obstacle

TOO_MUCH_WORK = "so much work in one call"


@dataclass
class CallState:
    config: Config = ()
    most_work: float = float("inf")  # In statements.
    # Only the ends of each grid and loop are run, so values mean nothing and only offsets count.
    samples: bool = False
    excuses_tf32: bool = False
    # The caller's tensors, with their names. The rest of their storages is not the kernel's.
    given: list[tuple[str, torch.Tensor]] = field(default_factory=list)
    # Tensors whose addresses the code has taken, so that a kernel may reach them through a table.
    addressed: list[torch.Tensor] = field(default_factory=list)

    count: int = 0
    work: float = 0
    has_asked_for_gpu: bool = False
    has_excused_tf32: bool = False
    is_past_grid: bool = False
    blocks: set[int] = field(default_factory=set)
    offered: set[tuple[str, str]] = field(default_factory=set)
    chosen: dict[str, str] = field(default_factory=dict)
    unrestored: str = ""
    refusal: Fault | None = None  # Where the compiler's front end refused a kernel.
    ending: Fault | Obstacle | None = None  # The first, which counts even if the code catches it.

    def spend(self, work: float) -> None:
        self.work += work
        if self.work > self.most_work:
            raise Obstacle(TOO_MUCH_WORK)

    def rounds_to_tf32(self) -> bool:
        """Whether a product that asks for tf32 gets it."""
        self.has_excused_tf32 = self.excuses_tf32
        return not self.excuses_tf32

    def launches(self) -> Launches:
        return Launches(
            frozenset(self.blocks),
            frozenset(self.offered),
            self.count,
            tuple(self.chosen.items()),
            round(self.work),
            obstacle=str(self.ending) if isinstance(self.ending, Obstacle) else "",
            refusal=self.refusal.message.partition(": ")[2] if self.refusal else "",
            unrestored=self.unrestored,
            is_without_tf32=self.has_excused_tf32,
            is_past_grid=self.is_past_grid,
        )
