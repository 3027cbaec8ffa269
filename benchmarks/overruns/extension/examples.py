"""One ordinary call for each op in overruns.cpp."""

import torch


def ramp(dtype: torch.dtype, *shape: int) -> torch.Tensor:
    """0, 1, 2 and so on, in a tensor that owns its storage."""
    return torch.arange(torch.Size(shape).numel()).reshape(shape).to(dtype, copy=True)


EXAMPLES = {
    "forward_difference": (ramp(torch.float32, 16),),
    "delta_encode": (ramp(torch.int16, 16), 1),
    "pack_nibbles": (ramp(torch.uint8, 16),),
    "unpack_bits": (ramp(torch.uint8, 16), 0),
    "histogram": (ramp(torch.float32, 16) / 16, 8),
    "row_sums": (ramp(torch.float64, 4, 8),),
    "dot": (ramp(torch.float64, 16), ramp(torch.float64, 16)),
    "clear_prefix_": (ramp(torch.int64, 16), 4),
    "count_nonzero_bytes": (ramp(torch.int8, 16),),
    "square": (ramp(torch.float32, 32),),
    "pad_rows": (ramp(torch.float16, 4, 8),),
    "median_filter": (ramp(torch.int32, 16), 1),
    "segment_centres": (ramp(torch.uint8, 16),),
    "main_diagonal": (ramp(torch.bfloat16, 8, 8),),
    "masked_relu": (ramp(torch.float32, 16) - 8,),
    "lookup_bytes": (ramp(torch.uint8, 32), ramp(torch.int32, 16)),
    "rotate": (ramp(torch.int32, 16), 2),
    "mean_pool": (ramp(torch.float32, 16), 4, False),
    "upsample": (ramp(torch.int16, 16),),
    "insertion_sort": (ramp(torch.int8, 16),),
}
