"""The error that a system's own tests allow by default. It decides priorities, and no verdict."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from opwitness.model.dtypes import is_float


@dataclass(frozen=True)
class DefaultTolerance:
    owner: str
    usual: tuple[float, float]  # The relative and the absolute tolerance.
    by_dtype: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def allows(self, got: float, expected: float, dtype: str) -> bool:
        relative, absolute = self.by_dtype.get(dtype, self.usual)
        limit = absolute + relative * abs(expected)
        return is_float(dtype) and abs(got - expected) <= limit < float("inf")


# Of `torch.testing.assert_close`.
PYTORCH = DefaultTolerance(
    "PyTorch",
    (0, 0),
    {
        "float16": (1e-3, 1e-5),
        "bfloat16": (1.6e-2, 1e-5),
        "float32": (1.3e-6, 1e-5),
        "float64": (1e-7, 1e-7),
    },
)
# Of `EXPECT_TENSOR_CLOSE`.
EXECUTORCH = DefaultTolerance(
    "ExecuTorch", (1e-5, 1e-8), {"float16": (1e-5, 1e-3), "bfloat16": (1e-5, 1e-2)}
)
# Of its end-to-end tests.
TORCH_MLIR = DefaultTolerance("torch-mlir", (1e-3, 1e-7))
