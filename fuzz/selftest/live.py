"""Real bugs in a compiler's released wheel. Nothing is planted: the search runs on the wheel."""

import importlib.util
from dataclasses import dataclass

from opwitness.model.dtypes import HALVES
from opwitness.model.kinds import REJECTS_VALID
from opwitness.model.paths import KERNEL
from opwitness.model.routes import LOWERING, Route
from opwitness.model.signature import Signature


@dataclass(frozen=True)
class LiveDefect:
    name: str
    description: str
    op: str
    target: str
    package: str
    stage: str  # The compiler's stage that refuses the call.
    conditions: Route  # Those of its trigger that tell it from the op's other defects.
    path = KERNEL.name
    kind = REJECTS_VALID.name

    @property
    def is_installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None

    def matches(self, signature: Signature) -> bool:
        """Whether a finding of this path and kind is this defect."""
        route, stage = signature.routes[0], (signature.symptom.site or "").partition(":")[0]
        return stage == self.stage and all(
            name in route and route[name][0] in values for name, values in self.conditions.items()
        )


LIVE_DEFECTS = (
    LiveDefect(
        "14-frozen-embedding-bag",
        "An nn.EmbeddingBag passes to_edge when trainable, and fails when frozen",
        "aten.embedding_bag.default",
        "executorch-pte",
        "executorch",
        "to_edge",
        {LOWERING: ("frozen",)},
    ),
    LiveDefect(
        "23-ill-typed-batch-norm",
        "With a half input, float32 statistics are viewed in the input's dtype",
        "aten.native_batch_norm.default",
        "torch-mlir",
        "torch_mlir",
        "lowering to linalg",
        {LOWERING: ("own-decompositions",), "input.dtype": tuple(HALVES)},
    ),
)
