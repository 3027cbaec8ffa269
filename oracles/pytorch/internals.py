"""The private interfaces of torch that we use, kept together since a new release may break them."""

import contextlib
import importlib
import inspect
import logging
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import torch
from msgspec.structs import replace
from torch._decomp import decomposition_table
from torch._dispatch.python import enable_python_dispatcher
from torch._library.custom_ops import OPDEFS, CustomOpDef
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    UnsupportedOperatorException,
)
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode, ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes

from opwitness.model.names import overload_name
from opwitness.model.schema import Parameter, Schema
from opwitness.oracles.pytorch.fake_cache import CachingFakeMode

# What a fake kernel raises when its result has a size or value that only a symbol can hold.
NEEDS_SYMBOLS = (DataDependentOutputException, DynamicOutputShapeException)

NEEDS_DATA = (*NEEDS_SYMBOLS, GuardOnDataDependentSymNode)  # Even with symbols.
NO_FAKE_KERNEL = UnsupportedOperatorException
DispatchMode = TorchDispatchMode
without_dispatch_modes = _disable_current_modes
without_function_modes = torch._C.DisableTorchFunction

_OWN_NAMESPACES = frozenset(
    """aten prim prims debugprims rngprims quantized _quantized quantized_decomposed mkl mkldnn
    onednn sparse profiler export inductor _inductor_test inductor_prims c10d c10d_functional
    _c10d_functional _c10d_functional_autograd _dtensor fsdp symm_mem streams device_mesh onnx
    onnx_symbolic semi_structured torch_attn flex_lib debug_mode_ops""".split()  # noqa: SIM905
)
_COMPOSITE = ("CompositeExplicitAutograd", "CompositeImplicitAutograd")
# A schema gives these defaults as the numbers of C++ enumerators.
_ENUMERATORS: dict[object, str] = {
    ("ScalarType", 4): "int64",
    ("MemoryFormat", 0): "contiguous_format",
}


@cache
def find_op(name: str) -> Callable[..., Any]:
    """The overload with a name such as "aten.add.Tensor"; raises `AttributeError` without one."""
    namespace, packet, overload = name.split(".")
    op: Callable[..., Any] = getattr(getattr(getattr(torch.ops, namespace), packet), overload)
    return op


def find_decomposition(name: str) -> Callable[..., Any] | None:
    table: dict[Any, Callable[..., Any]] = decomposition_table
    return table.get(find_op(name))


def decomposition_tables(op: str) -> tuple[str, ...]:
    """Which of "export" and "Inductor" use the function that `find_decomposition` gives."""
    if (tested := find_decomposition(op)) is None:
        return ()
    overload: Any = find_op(op)
    export, inductor = export_decompositions(), _inductor_decompositions()
    # Inductor's tracer expands a composite op even if no table lists it.
    composite = overload.py_kernels.get(torch._C.DispatchKey.CompositeImplicitAutograd)
    used = {"export": export.get(overload), "Inductor": inductor.get(overload, composite)}
    return tuple(name for name, function in used.items() if function and _runs(function, tested))


def export_decompositions() -> dict[Any, Callable[..., Any]]:
    """What `run_decompositions` applies by default, with the composite ops registered so far."""
    return _export_table(len(torch._C._dispatch_get_all_op_names()))


@cache
def _export_table(op_count: int) -> dict[Any, Callable[..., Any]]:
    return torch.export.default_decompositions().materialize()


@cache
def _inductor_decompositions() -> dict[Any, Callable[..., Any]]:
    """Inductor's table. It is imported on first use, since that is slow and registers ops."""
    from torch._inductor.decomposition import select_decomp_table

    return select_decomp_table()


def _runs(function: Callable[..., Any], tested: Callable[..., Any]) -> bool:
    """Whether it is `tested`, or hands its work to that or to the private function behind it."""
    function, tested = inspect.unwrap(function), inspect.unwrap(tested)
    if function is tested or not (inspect.isfunction(function) and inspect.isfunction(tested)):
        return function is tested
    wanted = (tested, tested.__globals__.get(f"_{tested.__name__}"))
    named = (function.__globals__.get(name) for name in function.__code__.co_names)
    return any(inspect.unwrap(each) in wanted for each in named if inspect.isfunction(each))


@cache
def schema_of(name: str) -> Schema:
    op: Any = find_op(name)
    return replace(_convert(op._schema), is_random=torch.Tag.nondeterministic_seeded in op.tags)


def overloads_of(packet: str) -> list[str]:
    """The full name of each overload of a name such as "aten.add"."""
    schemas = torch._C._jit_get_schemas_for_operator(packet.replace(".", "::"))
    return [f"{packet}.{schema.overload_name or 'default'}" for schema in schemas]


def depends_on_data(name: str) -> bool:
    if not has_op(name):
        return False
    op: Any = find_op(name)
    return not {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}.isdisjoint(op.tags)


def changes_only_metadata(name: str) -> bool:
    op: Any = find_op(name)
    return torch.Tag.inplace_view in op.tags


def is_dispatched(name: str) -> bool:
    """Whether the op goes through the dispatcher. TorchScript's own ops bypass any mode."""
    return bool(torch._C._dispatch_has_kernel(_qualified(name)))


def is_kept_whole(op: object) -> bool:
    """Whether export leaves a composite op as it is, which it does with no other."""
    from torch.export.decomp_utils import PRESERVED_ATEN_CIA_OPS

    return op in PRESERVED_ATEN_CIA_OPS


def is_composite(name: str) -> bool:
    op: Any = find_op(name)
    return bool(op._can_decompose())


def writes_or_views(name: str) -> bool:
    op: Any = find_op(name)
    return any(argument.alias_info is not None for argument in op._schema.arguments)


def registered_ops() -> set[str]:
    return set(map(overload_name, torch._C._dispatch_get_all_op_names()))


def is_built_in(name: str) -> bool:
    """Whether an op is torch's own, by its namespace, since some are registered late."""
    return name.partition(".")[0] in _OWN_NAMESPACES


def name_of(op: object) -> str | None:
    return str(op) if isinstance(op, torch._ops.OpOverload) else None


def unwrapped(op: object) -> object:
    """The overload behind a function that `custom_op` has decorated; anything else as it is."""
    return op._opoverload if isinstance(op, CustomOpDef) else op


def as_written(function: Any) -> Any:
    """The Python function that `custom_op` has decorated; anything else as it is."""
    return function._init_fn if isinstance(function, CustomOpDef) else function


def usual_value(size: Any) -> int:
    """A size, or the value that its symbol had when it was traced."""
    if not isinstance(size, torch.SymInt):
        return int(size)
    node: Any = size.node
    if node.hint is not None:
        return int(node.hint)
    bounds = node.shape_env.bound_sympy(node.expr)
    return int(min(max(bounds.lower, 2), bounds.upper))


def compile_on_one_thread() -> None:
    """Turn off Inductor's pool of threads, which would not survive a fork."""
    from torch._inductor import config

    config.compile_threads = 1


def import_dynamo() -> None:
    """`torch.func` and custom ops import it on their first call, which takes a second."""
    importlib.import_module("torch._dynamo")


def private_backend_name() -> str:
    """What the PrivateUse1 device is called."""
    return torch._C._get_privateuse1_backend_name()


def holds_data(tensor: torch.Tensor) -> bool:
    return not (tensor.is_meta or isinstance(tensor, FakeTensor | FunctionalTensor))


def _qualified(name: str) -> str:
    return name.replace(".", "::", 1).removesuffix(".default")


def has_kernel(name: str, *keys: str) -> bool:
    return any(torch._C._dispatch_has_kernel_for_dispatch_key(_qualified(name), k) for k in keys)


def has_own_cpu_kernel(name: str) -> bool:
    """Whether it runs on a CPU without being rewritten into other ops before autograd sees it."""
    return has_kernel(name, "CPU", _COMPOSITE[0], f"{_COMPOSITE[0]}NonFunctional")


def call_kernel(op: Any, args: Any, kwargs: Any) -> Any:
    """Run an op's CPU kernel, so that the active dispatch mode sees only the ops that it calls."""
    return op.redispatch(torch._C.DispatchKeySet(torch._C.DispatchKey.CPU), *args, **kwargs)


def is_pointwise(name: str) -> bool:
    op: Any = find_op(name)
    return torch.Tag.pointwise in op.tags


def op_infos() -> list[Any]:
    """PyTorch's descriptions of its ops, with sample calls. Loading them changes torch's flags."""
    from torch.testing._internal.common_methods_invocations import op_db

    return list(op_db)


def has_eager_kernel(name: str) -> bool:
    return has_kernel(name, "CPU", *_COMPOSITE)


@cache
def has_fake_kernel(name: str) -> bool:
    if name.startswith("aten."):
        return True
    # `custom_op` registers one that only raises, until it is given the real one.
    definition = OPDEFS.get(_qualified(name))
    if definition is not None:
        return definition._abstract_fn is not None or not schema_of(name).returns
    return has_kernel(name, "Meta", *_COMPOSITE)


def schema_text(name: str) -> str:
    op: Any = find_op(name)
    return str(op._schema)


def is_core(name: str) -> bool:
    op: Any = find_op(name)
    return torch.Tag.core in op.tags


def parse_schema(text: str) -> Schema:
    return _convert(torch._C.parse_schema(text))


def _convert(schema: Any) -> Schema:
    name = f"{schema.name.replace('::', '.')}.{schema.overload_name or 'default'}"
    parameters = tuple(map(_parameter, schema.arguments))
    types = [each.type.kind() for each in schema.returns if not _is_written(each)]
    if types == ["ListType"]:
        return Schema(name, parameters, 1, "list")
    return Schema(name, parameters, len(types), "scalar" if types == ["NumberType"] else "tensors")


def _is_written(argument: Any) -> bool:
    return argument.alias_info is not None and argument.alias_info.is_write


def _parameter(argument: Any) -> Parameter:
    spelled = str(argument.real_type)
    innermost = argument.real_type
    while innermost.containedTypes():
        innermost = innermost.containedTypes()[0]
    kind = "SymInt" if innermost.kind() == "SymIntType" else str(innermost)
    default = argument.default_value
    default = tuple(default) if isinstance(default, list) else default
    return Parameter(
        name=argument.name,
        type="Scalar" if kind == "number" else kind,
        is_list="List[" in spelled,
        optional=spelled.startswith("Optional["),
        optional_items="List[Optional[" in spelled,
        required=not argument.has_default_value(),
        default=_ENUMERATORS.get((kind, default), default),
        keyword_only=argument.kwarg_only,
        written=_is_written(argument),
        is_out=argument.is_out,
    )


@cache
def fake_mode() -> CachingFakeMode:
    """The one mode for all calls, since a new one costs as much as several calls."""
    # It logs every exception from a fake kernel, and we provoke many.
    logging.getLogger("torch._subclasses.fake_tensor").setLevel(logging.CRITICAL)
    return CachingFakeMode()


@contextlib.contextmanager
def faking(*, falls_back: bool = True) -> Iterator[None]:
    """Run calls as export and compile trace them, with Python kernels before those in C++.

    If it `falls_back`, an op with no fake kernel runs on real zeros. That resizes no `out`.
    """
    fake_mode().allow_fallback_kernels = falls_back
    with fake_mode(), enable_python_dispatcher():
        yield


@contextlib.contextmanager
def functionalizing(below: TorchDispatchMode) -> Iterator[None]:
    """Make new tensors fake, and show `below` each write as the calls that replace it."""
    fake_mode()  # It silences the log.
    fake = FakeTensorMode(shape_env=ShapeEnv(), allow_fallback_kernels=False)
    without_mkldnn = torch.backends.mkldnn.flags(enabled=False)  # Export expands an LSTM too.
    with fake, enable_python_dispatcher(), without_mkldnn, below:
        torch._enable_functionalization(reapply_views=True)
        try:
            yield
        finally:
            torch._disable_functionalization()


def apply_writes(tensor: torch.Tensor) -> None:
    """Within `functionalizing`, make the calls that bring in what was written to its views."""
    torch._sync(tensor)  # type: ignore[attr-defined, no-untyped-call]


def stored_enumerator(kind: str, number: int) -> Any:
    """The dtype, layout or memory format that has this number in an exported program."""
    from torch._export.serde import serialize

    tables: dict[str, dict[Any, Any]] = {
        "as_scalar_type": serialize._SERIALIZE_TO_TORCH_DTYPE,
        "as_layout": serialize._SERIALIZE_TO_TORCH_LAYOUT,
        "as_memory_format": serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT,
    }
    return tables[kind][number]


def as_fake(meta_tensor: torch.Tensor) -> torch.Tensor:
    """A fake CPU tensor. Wrapping a meta tensor is several times as quick as `from_tensor`."""
    return fake_mode().as_fake(meta_tensor)


def has_op(name: str) -> bool:
    """Whether torch has the op. It goes by text, so a case file reaches no other attribute."""
    namespace, _, rest = name.partition(".")
    packet = rest.partition(".")[0]
    if not (name.isascii() and namespace.isidentifier() and packet.isidentifier()):
        return False
    return name in overloads_of(f"{namespace}.{packet}")
