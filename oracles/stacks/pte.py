"""ExecuTorch: export, to_edge, serialize, and run the program in the runtime."""

from collections.abc import Callable
from typing import Any

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge, to_edge_transform_and_lower
from executorch.runtime import Runtime


def lower(
    model: torch.nn.Module,
    inputs: tuple[torch.Tensor, ...],
    dynamic_shapes: Any = None,
    *,
    stage: Callable[..., object] = print,
    xnnpack: bool = False,
) -> Callable[..., list[torch.Tensor]]:
    stage("export")
    exported = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
    stage("to_edge", exported)
    if xnnpack:
        partitioner = XnnpackPartitioner()
        edge = to_edge_transform_and_lower(exported, partitioner=[partitioner])
        if "executorch_call_delegate" not in str(edge.exported_program().graph):
            raise NotImplementedError("the op was not delegated")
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
