"""Which kinds of case are worth drawing for a target."""

from typing import Literal

import msgspec

from opwitness.model.case import Lowering
from opwitness.model.contract import Contract, joined
from opwitness.model.launches import Launches
from opwitness.model.supported import SupportedInputs


class SearchSpace(msgspec.Struct, frozen=True):
    planned: bool = False  # The caller allocates the outputs.
    dim_orders: bool = False  # A tensor is contiguous or channels-last, and has no offset.
    symbolic: bool = False  # Fake kernels are under test, and so traced with symbolic sizes too.
    # Only PyTorch's own code is run, which takes complex tensors, and numbers for tensors.
    is_pytorchs: bool = False
    meta: bool = False  # The bare `meta` device stands in for fake in some cases.
    reachability: bool = False  # Each witness is also run as an exported model.
    far: Literal["never", "seldom", "often"] = "never"  # Tensors whose offsets overflow 32 bits.
    derived: tuple[str, ...] = ()  # The derived calls whose flags were given.
    guided: bool = True
    n_payloads: int | None = None  # The most payloads for one structure, if not the usual number.
    size_odds: tuple[float, float, float] = (1, 1, 1)  # Factors for empty, wide and long sizes.
    # For a compiler: the ways to lower a case, with the likelier ones repeated.
    lowerings: tuple[Lowering | None, ...] = ()
    vector_bits: tuple[int, ...] = ()  # The widths to vary among, the usual one first.
    launches: Launches | None = None  # What the op has been seen to launch in Triton's interpreter.
    supported: SupportedInputs | None = None  # Of the ops that are not in `supported_by_op`.
    supported_by_op: dict[str, SupportedInputs] = {}  # By op.
    contracts: dict[str, Contract] = {}  # The configured ones, by op.

    def contract_of(self, op: str, declared: Contract | None) -> Contract | None:
        return joined(declared, self.contracts.get(op)) if self.contracts else declared
