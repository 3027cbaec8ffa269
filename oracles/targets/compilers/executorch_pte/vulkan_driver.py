"""An ExecuTorch program that is delegated to Vulkan, and run under the validation layer."""

import contextlib
import ctypes
import functools
import os
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import torch
from executorch.backends.vulkan.partitioner.vulkan_partitioner import VulkanPartitioner

from opwitness.oracles.targets.compilers.executorch_pte.driver import lower as lower_program

VALIDATION = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_GPUAV_ENABLE": "1",
    "VK_LAYER_GPUAV_SAFE_MODE": "1",  # A stray access is reported and not made.
    "VK_LAYER_ENABLE_MESSAGE_LIMIT": "0",
    "VK_LAYER_DEBUG_ACTION": "VK_DBG_LAYER_ACTION_LOG_MSG",
    "VK_LAYER_REPORT_FLAGS": "error",
}


@functools.cache
def validation_log() -> IO[str]:
    """The validation layer's log. Call this before the first program is loaded."""
    log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
    os.environ.update(VALIDATION, VK_LAYER_LOG_FILENAME=f"/proc/self/fd/{log.fileno()}")
    return log


def hostile(shape: list[int], dtype: torch.dtype) -> torch.Tensor:
    """A tensor that spoils any result as a number, and is far out of range as an index."""
    if dtype.is_floating_point or dtype == torch.bool:
        return torch.full(shape, torch.nan).to(dtype)
    return torch.full(shape, min(torch.iinfo(dtype).max, 1_000_003), dtype=dtype)


def lower(
    model: torch.nn.Module,
    inputs: tuple[torch.Tensor, ...],
    dynamic_shapes: Any = None,
    *,
    stage: Callable[..., object] = print,
    library: str = "",
) -> Callable[..., list[torch.Tensor]]:
    if library:
        ctypes.CDLL(library)
    partitioner = VulkanPartitioner({"require_dynamic_shapes": bool(dynamic_shapes)})

    def enter(name: str, *given: object) -> None:
        stage(name, *given)
        if name == "loading":
            validation_log()

    execute = lower_program(model, inputs, dynamic_shapes, stage=enter, partitioner=partitioner)
    if "VkLayer_khronos_validation" not in Path("/proc/self/maps").read_text():
        raise RuntimeError("the Vulkan validation layer is not installed, or not on VK_LAYER_PATH")
    bounds = [
        [dims[at].max if at in dims else size for at, size in enumerate(each.shape)]
        for each, dims in zip(inputs, dynamic_shapes[0] if dynamic_shapes else (), strict=False)
    ]

    def run(*given: torch.Tensor) -> list[torch.Tensor]:
        if bounds and bounds != [list(each.shape) for each in given]:
            # A call at the full size leaves its values in the tails that this one must not use.
            with contextlib.suppress(RuntimeError):
                execute(*map(hostile, bounds, (each.dtype for each in given)))
        validation_log().read()
        outputs = execute(*given)
        if re.search("out of bounds", reports := validation_log().read(), re.IGNORECASE):
            raise MemoryError(reports)
        return outputs

    return run
