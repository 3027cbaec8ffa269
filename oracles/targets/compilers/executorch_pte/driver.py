"""ExecuTorch: export, to_edge, serialize, and run the program in the runtime."""

from collections.abc import Callable
from typing import Any

import torch
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.runtime import Runtime


def lower(
    model: torch.nn.Module,
    inputs: tuple[torch.Tensor, ...],
    dynamic_shapes: Any = None,
    *,
    stage: Callable[..., object] = print,
    partitioner: Any = None,
) -> Callable[..., list[torch.Tensor]]:
    stage("export")
    exported = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
    stage("to_edge", exported)
    if partitioner:
        edge = to_edge_transform_and_lower(exported, partitioner=[partitioner])
        # What is left to the portable kernels would be blamed on the delegate.
        called = [str(node.target) for node in edge.exported_program().graph.nodes]
        if "executorch_call_delegate" not in called or any("EdgeOp" in name for name in called):
            raise NotImplementedError("the op was not delegated as a whole")
    else:
        edge = to_edge(exported)
    stage("serialization", str(edge.exported_program().graph))
    buffer = edge.to_executorch().buffer
    stage("loading")
    program = Runtime.get().load_program(buffer)
    method = program.load_method("forward")
    stage("execution")
    # The method does not keep its program alive.
    return lambda *given, program=program: [each.clone() for each in method.execute(given)]
