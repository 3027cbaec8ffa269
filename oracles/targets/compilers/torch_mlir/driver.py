"""torch-mlir: import, lower to linalg, and run as plain loops through MLIR's JIT."""

import ctypes
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch_mlir import fx, ir
from torch_mlir.execution_engine import ExecutionEngine
from torch_mlir.extras.fx_decomp_util import get_decomposition_table
from torch_mlir.passmanager import PassManager

TO_TORCH = "torchdynamo-export-to-torch-backend-pipeline"
TO_LINALG = "torch-backend-to-linalg-on-tensors-backend-pipeline"
# Nothing here approximates, so a wrong value is torch-mlir's own.
TO_LLVM = """func.func(refback-generalize-tensor-pad, refback-generalize-tensor-concat,
  tm-tensor-bufferize), one-shot-bufferize{copy-before-write bufferize-function-boundaries
  function-boundary-type-conversion=identity-layout-map}, refback-mlprogram-bufferize,
  func.func(tm-tensor-to-loops, refback-munge-memref-copy, convert-linalg-to-loops),
  math-extend-to-supported-types{target-type=f32},
  arith-emulate-unsupported-floats{source-types=bf16 target-type=f32},
  arith-expand{include-bf16}, convert-math-to-funcs, MATH,
  expand-strided-metadata, lower-affine, convert-scf-to-cf, convert-bufferization-to-memref,
  convert-to-llvm, reconcile-unrealized-casts"""
DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "si8": torch.int8,
    "si16": torch.int16,
    "si32": torch.int32,
    "si64": torch.int64,
    "ui8": torch.uint8,
    "i1": torch.bool,
}


def lower(
    model: torch.nn.Module,
    inputs: tuple[torch.Tensor, ...],
    dynamic_shapes: Any = None,
    *,
    stage: Callable[..., object] = print,
    own_decompositions: bool = False,
) -> Callable[..., list[torch.Tensor]]:
    stage("export")
    program = torch.export.export(model, inputs, dynamic_shapes=dynamic_shapes)
    if not own_decompositions:
        program = program.run_decompositions(get_decomposition_table())
    stage("import", program)
    module = fx.export_and_import(program, decomposition_table={})
    module.context.enable_multithreading(False)

    def run_passes(name: str, passes: str) -> None:
        stage(name, str(module))
        pipeline = f"builtin.module({' '.join(passes.split())})"
        PassManager.parse(pipeline, module.context).run(module.operation)

    run_passes("lowering to the torch backend", TO_TORCH)
    main = ir.SymbolTable(module.operation)["main"]
    results = list(map(str, main.type.results))
    run_passes("lowering to linalg", TO_LINALG)
    main = ir.SymbolTable(module.operation)["main"]
    main.attributes["llvm.emit_c_interface"] = ir.UnitAttr.get(module.context)
    # LLVM's own expm1 and log1p lose small values, and libm lacks some other functions.
    order = ["libm", "llvm"] if re.search("expm1|log1p", str(module)) else ["llvm", "libm"]
    math = ", ".join(f"convert-math-to-{each}" for each in order)
    run_passes("compiling the loops", TO_LLVM.replace("MATH", math))
    ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)  # It converts between float widths.
    engine = ExecutionEngine(module, opt_level=0)
    engine.initialize()
    if not engine.raw_lookup("_mlir_ciface_main"):
        raise NotImplementedError("the loops call a function that this machine lacks")
    stage("execution")
    return lambda *given: invoke(engine, given, results)


def invoke(engine: Any, inputs: Sequence[torch.Tensor], results: list[str]) -> list[torch.Tensor]:
    """Call `main`. A memref is two pointers, an offset, and then its sizes and its strides."""
    memrefs = [[t.data_ptr(), t.data_ptr(), 0, *t.shape, *t.stride()] for t in inputs]
    returned = (ctypes.c_int64 * 1024)()
    arguments = [returned, *((ctypes.c_int64 * len(each))(*each) for each in memrefs)]
    engine.invoke("main", *(ctypes.pointer(ctypes.pointer(each)) for each in arguments))
    outputs, words = [], list(returned)
    for result in results:
        sizes, element = re.findall(r"<\[(.*)\],(.*)>", result)[0]
        rank, dtype = len(sizes.split(",")) if sizes else 0, DTYPES[element]
        (_, address, offset, *layout), words = words[: 3 + 2 * rank], words[3 + 2 * rank :]
        shape, strides = layout[:rank], layout[rank:]
        outputs.append(torch.empty_strided(shape, strides, dtype=dtype))
        size = outputs[-1].untyped_storage().nbytes()
        ctypes.memmove(outputs[-1].data_ptr(), address + offset * dtype.itemsize, size)
    return [each.contiguous() for each in outputs]  # MLIR's tensors have no layout to judge.
