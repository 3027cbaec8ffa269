"""Real bugs that show only through a lowering stack, and are searched for in its own wheel."""

import importlib.util
from dataclasses import dataclass


@dataclass(frozen=True)
class LiveDefect:
    name: str
    description: str
    op: str
    target: str
    package: str
    words: str  # In the finding's detail, to tell it from the op's other defects.
    path = "kernel"
    kind = "rejects-valid"

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None


LIVE_DEFECTS = (
    LiveDefect(
        "14-frozen-embedding-bag",
        "An nn.EmbeddingBag passes to_edge when trainable, and fails when frozen",
        "aten.embedding_bag.default",
        "executorch-pte",
        "executorch",
        "only when trainable",
    ),
    LiveDefect(
        "23-ill-typed-batch-norm",
        "With a half input, float32 statistics are viewed in the input's dtype",
        "aten.native_batch_norm.default",
        "torch-mlir",
        "torch_mlir",
        "unresolved target materialization",
    ),
)
