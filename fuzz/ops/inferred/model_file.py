"""The calls that an exported model makes, once it is lowered to Core ATen."""

import contextlib
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from opwitness.errors import OpwitnessError
from opwitness.fuzz.ops.inferred.live_calls import UnholdableError, case_arguments
from opwitness.fuzz.ops.inferred.model_archive import Json, Sizes, read_program, variant
from opwitness.fuzz.ops.inferred.model_values import with_telling_values
from opwitness.fuzz.ops.registry import all_ops
from opwitness.model.case import Args, structure_of
from opwitness.model.schema import Schema
from opwitness.oracles.loading.user_code import stdout_to_stderr
from opwitness.oracles.pytorch import internals

_OP, _HIGHER_ORDER = "torch.ops.", "torch.ops.higher_order."
_PLAIN: dict[str, Callable[[Any], object]] = {
    "as_none": lambda _: None,
    "as_int": int,
    "as_float": float,  # Infinities are stored as text.
    "as_bool": bool,
    "as_string": str,
    "as_device": lambda _: torch.device("cpu"),
}
_LISTS = ("tensors", "optional_tensors", "ints", "floats", "bools", "strings")
_SYMBOLIC_LISTS = ("sym_ints", "sym_floats", "sym_bools")
_UNREADABLE = object()  # An argument that no case can hold, such as an instance of a class.
_ATTENTION = "aten.scaled_dot_product_attention.default"
_ITEMS = ("aten.item.default", "aten._local_scalar_dense.default")
_BASES = "_all_bases"  # The tensors that a functionalized call writes to.
_NO_TENSOR = "it computes no tensor"
NOT_LOADED = "no --import has loaded it"

# Lowering splits these into simpler ops, though a backend often has one kernel for each.
FUSED_OPS = (
    _ATTENTION,
    "aten.rms_norm.default",
    "aten.cross_entropy_loss.default",
    "aten.silu.default",
    "aten.index_copy.default",
)


class ModelCalls(NamedTuple):
    calls: dict[str, list[Args]]  # Each op's distinct calls, mostly without values.
    split: set[str]  # The fused ops whose parts are among them.
    left_out: dict[str, str]  # The other ops of the graph, each with the reason.


def calls_in_model(path: Path, kept_whole: Collection[str] = ()) -> ModelCalls:
    """Read the model, lowering all but the ops in `kept_whole`. Nothing in the file is run."""
    if not path.is_file():
        raise OpwitnessError(f"{path}: no such file")
    recorder = _Recorder(kept_whole)
    try:
        program = read_program(path)
        with (
            stdout_to_stderr(),
            warnings.catch_warnings(action="ignore"),
            internals.functionalizing(recorder),
        ):
            sizes = Sizes(program["range_constraints"])
            _Graph(program["graph_module"]["graph"], sizes, recorder).lower()
        left_out = dict(sorted(recorder.left_out.items()))
        return ModelCalls(recorder.distinct_calls(), recorder.split, left_out)
    except Exception as error:
        advice = "It must come from torch.export.save, and --import must load its custom ops."
        cause = str(error).strip().partition("\n")[0][:300]
        cause = f"it lacks the field {cause}" if isinstance(error, KeyError) else cause
        raise OpwitnessError(f"{path}: cannot load the model: {cause}", advice) from None


class _Recorder(internals.DispatchMode):
    """Decomposes each call as export does, and notes those that are left."""

    def __init__(self, kept_whole: Collection[str]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.kept_whole = kept_whole
        self.split: set[str] = set()
        self.left_out: dict[str, str] = {}
        self._calls: list[tuple[str, Sequence[object], Mapping[str, object]]] = []
        self.decompositions = internals.export_decompositions() | {
            torch.ops.aten.lift_fresh_copy.default: torch.clone  # Export's last pass does this.
        }
        self.is_paused = False

    def __torch_dispatch__(self, op: Any, types: object, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result: Any = NotImplemented
        if self.may_split(str(op)):
            with self:
                if op in self.decompositions:
                    result = self.decompositions[op](*args, **kwargs)
                elif internals.is_dispatched(str(op)) and not internals.is_kept_whole(op):
                    result = op.decompose(*args, **kwargs)  # If it is composite.
        if result is not NotImplemented:
            return result
        result = op(*args, **kwargs)
        # Batch norm makes an empty tensor that nothing uses, and export prunes.
        is_unused = op is torch.ops.aten.empty.memory_format and args[0] == [0]
        # Queries of sizes and assertions compute no tensor.
        if isinstance(result, torch.Tensor | tuple | list) and not (self.is_paused or is_unused):
            self.note(str(op), args, kwargs)
        return result

    def may_split(self, name: str) -> bool:
        if name in FUSED_OPS and name not in self.kept_whole:
            self.split.add(name)
        return name not in self.kept_whole

    def note(self, name: str, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        self._calls.append((name, args, kwargs))

    def distinct_calls(self) -> dict[str, list[Args]]:
        by_op: dict[str, dict[str, Args]] = {}
        for name, args, kwargs in self._calls:
            distinct, schema = by_op.setdefault(name, {}), _schema_of(name)
            with contextlib.suppress(UnholdableError):
                call = case_arguments(schema, args, kwargs, with_data=False)
                if (structure := repr(structure_of(call))) not in distinct:
                    distinct[structure] = with_telling_values(name, call)
        return {name: list(distinct.values()) for name, distinct in sorted(by_op.items())}

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self.is_paused = True
        try:
            yield
        finally:
            self.is_paused = False


def _schema_of(name: str) -> Schema:
    """A record has the schema of a library's op, which then need not be loaded."""
    return internals.schema_of(name) if internals.has_op(name) else all_ops()[name].schema


class _Graph:
    """One graph of the file. Its tensors are fake, with the sizes and strides that are stored."""

    def __init__(self, graph: Json, sizes: Sizes, recorder: _Recorder) -> None:
        self._graph, self._sizes, self._recorder = graph, sizes, recorder
        self._tensors: dict[str, torch.Tensor] = {}

    def lower(self) -> None:
        inputs = [self._argument(each) for each in self._graph["inputs"]]
        for node in self._graph["nodes"]:
            # Any other node does arithmetic on sizes, whose results are stored.
            if node["target"].startswith(_HIGHER_ORDER):
                self._lower_higher_order(node)
            elif node["target"].startswith(_OP):
                self._lower_call(node["target"], self._named_arguments(node), node)
        for each in (*inputs, *map(self._argument, self._graph["outputs"])):
            if isinstance(each, torch.Tensor):
                internals.apply_writes(each)

    def _named_arguments(self, node: Json) -> dict[str, Any]:
        return {each["name"]: self._argument(each["arg"]) for each in node["inputs"]}

    def _lower_higher_order(self, node: Json) -> None:
        """Lower the op that it wraps, or the graphs of a branch, a loop or a region."""
        name = node["target"].removeprefix(_HIGHER_ORDER)
        given = [variant(each["arg"]) for each in node["inputs"]]
        wrapped = next((at for at, (kind, _) in enumerate(given) if kind == "as_operator"), None)
        if wrapped is not None and given[wrapped][1].startswith(_OP):
            self._lower_wrapped(given[wrapped][1], node["inputs"][wrapped + 1 :], node)
            return
        graphs = [value["graph"] for kind, value in given if kind == "as_graph"]
        if not graphs or name.startswith("flex_attention"):  # Its graphs only modify scores.
            self._recorder.left_out[f"higher_order.{name}"] = "it is no call to one kernel"
        with contextlib.ExitStack() as modes:
            if name == "wrap_with_autocast":
                dtype, is_enabled = (self._argument(each["arg"]) for each in node["inputs"][1:3])
                modes.enter_context(torch.autocast("cpu", dtype, is_enabled))
            for graph in graphs:
                _Graph(graph, self._sizes, self._recorder).lower()

    def _lower_wrapped(self, target: str, inputs: Sequence[Json], node: Json) -> None:
        """A call with side effects, which export has wrapped to make the graph functional."""
        if not (schema := self._known_schema(target)):
            return
        positional = [self._argument(each["arg"]) for each in inputs if not each["name"]]
        named = self._named_arguments({"inputs": inputs})
        given = dict(zip(schema.names, positional, strict=False))
        given |= {name: named[name] for name in schema.names if name in named}
        for name in schema.written:
            if name not in given:
                with self._recorder.paused():
                    given[name] = _written_tensor(named, name)
        self._lower_call(target, given, node)

    def _known_schema(self, target: str) -> Schema | None:
        name = target.removeprefix(_OP)
        if internals.has_op(name) or name in all_ops():
            return _schema_of(name)
        self._recorder.left_out[name] = NOT_LOADED
        return None

    def _lower_call(self, target: str, given: dict[str, Any], node: Json) -> None:
        name = target.removeprefix(_OP)
        if not (schema := self._known_schema(target)):
            return
        outputs = [label for each in node["outputs"] for label in _tensor_labels(each)]
        if name in _ITEMS:
            name = _ITEMS[-1]
        elif not (outputs or schema.written):
            if not name.startswith("aten.sym_"):  # A query of a size is arithmetic on sizes.
                self._recorder.left_out[name] = _NO_TENSOR
            return
        elif internals.has_op(name) and self._recorder.may_split(name) and self._is_rewritten(name):
            # One that cannot be lowered is noted as it is, so the summary names it.
            with contextlib.suppress(Exception):
                self._keep(outputs, internals.find_op(name)(**given))
                return
        if name == _ATTENTION and torch.is_autocast_enabled("cpu"):
            with self._recorder.paused():
                given = {k: _as_float(v, self._tensor(outputs[0]).dtype) for k, v in given.items()}
        self._recorder.note(name, (), given)

    def _is_rewritten(self, name: str) -> bool:
        """Whether lowering may change the call. No other op is called, even on fake tensors."""
        op = internals.find_op(name)
        if not internals.is_dispatched(name) or internals.is_kept_whole(op):
            return False
        if not name.startswith("aten."):
            return internals.is_composite(name) and not internals.is_built_in(name)
        return (
            op in self._recorder.decompositions
            or internals.is_composite(name)
            or internals.writes_or_views(name)
        )

    def _keep(self, labels: Sequence[str], result: object) -> None:
        """Results replace the stored tensors, so that a write to a view reaches its base."""
        results = result if isinstance(result, tuple | list) else [result]
        tensors = [each for each in results if isinstance(each, torch.Tensor)]
        for label, tensor in zip(labels, tensors, strict=False):
            stored = self._tensor(label)
            is_static = all(isinstance(size, int) for size in tensor.shape)
            if is_static and (tensor.dtype, tensor.shape) == (stored.dtype, stored.shape):
                self._tensors[label] = tensor

    def _tensor(self, label: str) -> torch.Tensor:
        if label not in self._tensors:
            stored = self._graph["tensor_values"][label]
            shape, strides = ([*map(self._sizes.value, stored[k])] for k in ("sizes", "strides"))
            dtype = internals.stored_enumerator("as_scalar_type", stored["dtype"])
            with self._recorder.paused():
                self._tensors[label] = torch.empty_strided(shape, strides, dtype=dtype)
        return self._tensors[label]

    def _argument(self, argument: Json) -> Any:
        kind, value = variant(argument)
        if kind in _PLAIN:
            return _PLAIN[kind](value)
        if kind in ("as_scalar_type", "as_layout", "as_memory_format"):
            return internals.stored_enumerator(kind, value)
        if kind == "as_tensor":
            return self._tensor(value["name"])
        if kind == "as_optional_tensor":
            return self._argument(value)
        if kind.removeprefix("as_") in (*_LISTS, *_SYMBOLIC_LISTS):
            return [self._argument({kind.removesuffix("s"): item}) for item in value]
        if kind.startswith("as_sym_"):
            return self._symbolic(kind, value)
        return complex(value["real"], value["imag"]) if kind == "as_complex" else _UNREADABLE

    def _symbolic(self, kind: str, number: Json) -> object:
        if "as_name" not in number:
            return self._argument(number)
        if kind == "as_sym_int":
            return self._sizes.value(self._graph["sym_int_values"][number["as_name"]])
        return 1.0 if kind == "as_sym_float" else True  # The data decides it, so any will do.


def _tensor_labels(output: Json) -> list[str]:
    kind, value = variant(output)
    if kind == "as_tensors":
        return [each["name"] for each in value]
    return [value["name"]] if kind == "as_tensor" else []


def _as_float(value: object, dtype: torch.dtype) -> object:
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.to(dtype)
    return value


def _written_tensor(named: Mapping[str, Any], name: str) -> object:
    """The argument `name` of `auto_functionalized_v2`, which stores it as a view of a base."""
    if (index := named.get(f"_{name}_base_index")) is None:
        return _UNREADABLE if f"_{name}_length" in named else None
    base: torch.Tensor = named[_BASES][index]
    shape, strides = list(base.shape), list(base.stride())
    if f"_{name}_size" in named:
        shape, strides = named[f"_{name}_size"], named[f"_{name}_stride"]
    elif (dim := named.get(f"_{name}_slice_dim")) is not None:
        shape[dim] = len(
            range(shape[dim])[named[f"_{name}_slice_start"] : named[f"_{name}_slice_end"]]
        )
    return torch.empty_strided(shape, strides, dtype=base.dtype)
