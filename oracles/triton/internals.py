"""Triton's private interfaces. No other module imports Triton.

`RELIED_ON` lists those that our subclasses call or override, and a test says which have moved.
"""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import torch
import triton
from triton import language
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.compiler import code_generator as _code_generator
from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.language.semantic import TritonSemantic
from triton.runtime import jit as _jit
from triton.runtime.interpreter import InterpretedFunction, InterpreterBuilder
from triton.tools.tensor_descriptor import TensorDescriptor

__all__ = [
    "CompilationError",
    "CompileTimeAssertionFailure",
    "InterpreterBuilder",
    "TensorDescriptor",
    "TritonSemantic",
    "language",
]

CodeGenerator = _code_generator.CodeGenerator
JITFunction, JITCallable, Autotuner = _jit.JITFunction, _jit.JITCallable, triton.runtime.Autotuner
BaseValue, unwrapped = language.core.base_value, language.core._unwrap_if_constexpr
CAPABILITY = (8, 9)  # The first with float8.
TARGET = GPUTarget("cuda", 10 * CAPABILITY[0] + CAPABILITY[1], 32)
_backend = make_backend(TARGET)
MODULE_MAP: dict[str, Any] = _backend.get_module_map()

# Each owner's names, with the parameters of those that are functions.
RELIED_ON: dict[Any, dict[str, str]] = {
    CodeGenerator: {
        "_apply_binary_method": "node method_name lhs rhs",
        "_define_name_lookup": "",
        "_verify_loop_carried_variable": "name loop_val live_val",
        "call_Function": "node fn args kws",
        "call_JitFunction": "fn args kwargs caller_context",
        "generic_visit": "node",
        "set_value": "name value",
        "visit_compound_statement": "stmts",
        **dict.fromkeys(("visit", "visit_AugAssign", "visit_For", "visit_If"), "node"),
        **dict.fromkeys(("visit_IfExp", "visit_Name", "visit_Return", "visit_While"), "node"),
    },
    TritonSemantic: {
        "associative_scan": "inputs axis region_builder_fn reverse",
        "broadcast_tensors": "inputs",
        "cast": "input dst_ty fp_downcast_rounding",
        "integer_promote_impl": "a_ty b_ty",
        "make_tensor_descriptor": "base shape strides block_shape padding_option",
        "reduction": "inputs axis region_builder_fn",
        **dict.fromkeys(("max_constancy", "max_contiguous", "multiple_of"), "x values"),
        "to_tensor": "x check_type",
        "wrap_tensor": "x scalar_ty ret_shape",
    },
    InterpreterBuilder: {
        "binary_op": "lhs rhs op",
        "create_masked_load": "ptrs mask other cache_modifier eviction_policy is_volatile",
        "create_masked_store": "ptrs value mask cache_modifier eviction_policy",
        "unary_op": "arg op",
    },
    JITFunction: {
        "_pack_args": "backend kwargs bound_args specialization options",
        "create_binder": "",
        "get_capture_scope": "",
        "is_gluon": "",
        "parse": "",
        "run": "args grid warmup kwargs",
    },
    Autotuner: {"prune_configs": "kwargs", "run": "args kwargs"},
    ASTSource: {
        "__init__": "fn signature constexprs attrs",
        "make_ir": "target options codegen_fns module_map context",
    },
    type(_backend): {
        "get_codegen_implementation": "options",
        "get_module_map": "",
        "load_dialects": "ctx",
        "parse_options": "opts",
    },
    InterpretedFunction: {"run": "args grid warmup kwargs"},
    triton.runtime.interpreter.GridExecutor: {"__call__": "args_dev kwargs"},
    language: {"str_to_ty": "name c"},
    language.core: {"_unwrap_if_constexpr": "o", "base_value": ""},
    language.tuple: {"__init__": "args type"},
    language.tuple_type: {"__init__": "types fields"},
    _jit: {"_triton_jit_function_registry": "", "get_jit_fn_file_line": "fn"},
    triton.runtime.driver: {"_active": ""},
    language.standard: dict.fromkeys(
        ("_sum_combine", "_prod_combine", "_elementwise_max", "_elementwise_min"), ""
    ),
}


def kernel_modules() -> Iterator[str]:
    """The module of every function that `triton.jit` has decorated, the latest first."""
    return (each.module for each in reversed(_jit._triton_jit_function_registry.values()))


def kernel_files() -> set[str]:
    return {each.fn.__code__.co_filename for each in _jit._triton_jit_function_registry.values()}


def place_of(function: Any) -> tuple[str, int]:
    """The file of a `triton.jit` function, and the line of its `def`."""
    file, line = _jit.get_jit_fn_file_line(function)
    return file, line


def function_with(source: str | None) -> Any:
    """The user's `triton.jit` function that a compilation error quotes, if it is one."""
    functions = reversed(_jit._triton_jit_function_registry.values())
    own = (each for each in functions if each.module.partition(".")[0] != "triton")
    return next((each for each in own if each.src == source), None)


def is_plain_builtin(function: Any) -> bool:
    """Whether it is one of Triton's operations, and calls no `triton.jit` function."""
    is_builtin = getattr(function, language.core.TRITON_BUILTIN, False)
    signature = getattr(function, "signature", None) if is_builtin else None
    return signature is not None and "_generator" not in signature.parameters


def combination_of(build_region: Any) -> tuple[Any, Any]:
    """The function with which `tl.reduce` or a scan combines, and the visitor that called it."""
    cells = dict(zip(build_region.__code__.co_freevars, build_region.__closure__, strict=True))
    return unwrapped(cells["combine_fn"].cell_contents), cells["_generator"].cell_contents


def plain_combination(function: Any) -> str | None:
    """Which of Triton's own it is, if it is one operation."""
    own = language.standard
    for name, each in (
        ("sum", own._sum_combine),
        ("product", own._prod_combine),
        ("max", own._elementwise_max),
        ("min", own._elementwise_min),
    ):
        if function is each:
            return name
    return None


class Binding(NamedTuple):
    """A launch's arguments, as the compiler would specialize on them."""

    function: Any
    arguments: dict[str, Any]
    specialization: list[tuple[Any, Any]]  # Each one's type, as in "*fp32" or "constexpr", first.
    keywords: dict[str, Any]
    options: dict[str, Any]

    def settings(self) -> tuple[Any, dict[str, Any]]:
        """The options and functions that a builder must have."""
        chosen = {k: v for k, v in self.options.items() if isinstance(v, bool | int | str)}
        return _settings(tuple(chosen.items()))

    def run_front_end(self) -> None:
        """Make Triton's IR for the launch. It raises what the compiler's front end would."""
        options, signature, constants, attributes = self.function._pack_args(
            _backend, self.keywords, self.arguments, self.specialization, self.options
        )
        context = ir.context()
        ir.load_dialects(context)
        _backend.load_dialects(context)
        functions = _backend.get_codegen_implementation(options)
        source = ASTSource(self.function, signature, constants, attributes)
        source.make_ir(TARGET, options, functions, MODULE_MAP, context)


@cache
def _settings(chosen: tuple[tuple[str, Any], ...]) -> tuple[Any, dict[str, Any]]:
    # Compiled code checks for overflow only when it is being debugged.
    is_debugged = dict(chosen).get("debug", False)
    options = _backend.parse_options({"sanitize_overflow": is_debugged, **dict(chosen)})
    return options, _backend.get_codegen_implementation(options)


def binder_of(function: Any) -> Callable[..., Binding]:
    """It needs the stand-in driver."""
    bind = function.create_binder()[-1]

    def binding(args: tuple[Any, ...], keywords: dict[str, Any]) -> Binding:
        keywords = {"debug": bool(function.debug), **keywords}
        arguments, specialization, options = bind(*args, **keywords)
        return Binding(function, arguments, specialization, keywords, options)

    return binding


def tensor_in(argument: Any) -> Any:
    """The torch tensor behind an argument that is a pointer, which a library may have wrapped."""
    while not torch.is_tensor(argument):
        if not hasattr(argument, "base") and not hasattr(argument, "unwrap"):
            return None
        argument = argument.unwrap() if hasattr(argument, "unwrap") else argument.base
    return argument


def autotuner_classes(base: Any = Autotuner) -> Iterator[Any]:
    """Those that define `run`. A library's own may keep its choices on disk."""
    if "run" in vars(base):
        yield base
    for each in base.__subclasses__():
        yield from autotuner_classes(each)


def use_stock_interpreter() -> None:
    """Have kernels that are defined already run as they would with `TRITON_INTERPRET=1`."""
    JITFunction.run = lambda own, *args, **given: InterpretedFunction(own.fn).run(*args, **given)
    JITFunction.__call__ = lambda own, *args, **given: InterpretedFunction(own.fn)(*args, **given)
    JITFunction.__get__ = lambda own, tensor, _: own if tensor is None else partial(own, tensor)


def check_bounds(inputs: list[Any]) -> None:
    """Have Triton's interpreter exit at a load or store outside the tensors of its launch."""
    import numpy as np
    from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

    launch, tensors = GridExecutor.__call__, inputs[:0]

    def holds(tensor: Any, addresses: Any) -> Any:
        storage = tensor.untyped_storage()
        for each in inputs:
            if each.untyped_storage() is storage:  # The gaps between its elements are not its own.
                offsets = np.tensordot(each.stride(), np.indices(each.shape), 1).astype(np.int64)
                return np.isin((addresses - each.data_ptr()) // each.element_size(), offsets)
        return (addresses >= storage.data_ptr()) & (
            addresses < storage.data_ptr() + storage.nbytes()
        )

    def checked(access: Any, mask_at: int) -> Any:
        def run(builder: Any, pointers: Any, *rest: Any) -> Any:
            addresses = pointers.data[getattr(rest[mask_at], "data", rest[mask_at])].astype(
                np.int64
            )
            if not np.any([holds(each, addresses) for each in tensors], axis=0).all():
                raise SystemExit(f"program {builder.grid_idx} is outside its tensors")
            return access(builder, pointers, *rest)

        return run

    def launched(executor: Any, *args: Any, **keywords: Any) -> Any:
        tensors[:] = [each for each in (*args, *keywords.values()) if hasattr(each, "stride")]
        return launch(executor, *args, **keywords)

    GridExecutor.__call__ = launched
    InterpreterBuilder.create_masked_load = checked(InterpreterBuilder.create_masked_load, 0)
    InterpreterBuilder.create_masked_store = checked(InterpreterBuilder.create_masked_store, 1)


@contextlib.contextmanager
def replaced(attributes: Mapping[tuple[Any, str], Any]) -> Iterator[None]:
    """Give these attributes, each an owner and a name, other values for a while."""
    before = {(owner, name): vars(owner)[name] for owner, name in attributes}
    for (owner, name), value in attributes.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for (owner, name), value in before.items():
            setattr(owner, name, value)


def with_driver(driver: object) -> dict[tuple[Any, str], Any]:
    """For `replaced`."""
    return {(triton.runtime.driver, "_active"): driver}
