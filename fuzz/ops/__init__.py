"""The op records. Each module in `aten`, `executorch` and `fbgemm` lists its own in `OPS`."""
