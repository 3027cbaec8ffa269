"""An ExecuTorch program that is delegated to XNNPACK."""

from collections.abc import Callable
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner

from opwitness.oracles.targets.compilers.executorch_pte.driver import lower as lower_program


def lower(*given: Any, stage: Callable[..., object] = print) -> Callable[..., list[torch.Tensor]]:
    return lower_program(*given, stage=stage, partitioner=XnnpackPartitioner())
