"""Runs a kernel's source with the compiler's own front end, and takes its branches and loops.

Names, constants, types and operators thus mean what they do in compiled code.
"""

import ast
from collections.abc import Iterator, Sequence
from functools import partial
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from opwitness.oracles.triton import internals, reductions
from opwitness.oracles.triton.errors import Obstacle
from opwitness.oracles.triton.internals import CodeGenerator, language, unwrapped
from opwitness.oracles.triton.programs import Frame, Programs
from opwitness.oracles.triton.replay import replayed
from opwitness.oracles.triton.values import Value, source_of, uniform

_ROUNDS_BETWEEN_LOOKS = 32  # For whether a `while` loop still changes anything.
_SAMPLED_ROUNDS = 2  # At each end of a long loop.


class _Branch(NamedTuple):
    assigned: set[str]
    returned: list[ast.expr | None]

    @classmethod
    def of(cls, statements: Sequence[ast.stmt]) -> "_Branch":
        nodes = [node for each in statements for node in ast.walk(each)]
        names = {n.id for n in nodes if isinstance(n, ast.Name) and type(n.ctx) is ast.Store}
        return cls(names, [each.value for each in nodes if isinstance(each, ast.Return)])


class _Source:
    """What is kept of a `triton.jit` function between its calls."""

    def __init__(self, function: Any) -> None:
        self.body: list[ast.stmt] = function.parse().body[0].body
        self.file, self.line = internals.place_of(function)
        self.is_tritons = function.module.partition(".")[0] == "triton"
        self.scope = {name: _for_cuda(each) for name, each in function.get_capture_scope().items()}
        self.globals: dict[str, Any] = {}  # Those that the front end has allowed.
        self.branches: dict[ast.If, tuple[_Branch, _Branch]] = {}
        self.returned = _Branch.of(self.body).returned


def _for_cuda(value: Any) -> Any:
    """The backend's own function in place of one of the generic libdevice's."""
    if isinstance(value, ModuleType):
        return internals.MODULE_MAP.get(value.__name__, value)
    module = getattr(value, "__module__", None)
    own = isinstance(module, str) and internals.MODULE_MAP.get(module)
    return getattr(own, value.__name__) if own else value


_sources: WeakKeyDictionary[Any, _Source] = WeakKeyDictionary()  # By the Python function.


class Visitor(CodeGenerator):  # type: ignore[misc]
    """One call of a `triton.jit` function."""

    visiting_arg_default_value = False

    def __init__(self, function: Any, semantic: Any, arguments: dict[str, Any]) -> None:
        if (source := _sources.get(function.fn)) is None:
            source = _sources[function.fn] = _Source(function)
        self.jit_fn, self.semantic, self.builder = function, semantic, semantic.builder
        self.lscope, self.gscope = arguments, source.scope
        self.file_name, self.begin_line = source.file, source.line - 1
        self._source, self._result = source, None
        self._programs: Programs = semantic.builder.programs
        self._caller = self._programs.frame
        self._has_choice_of_returns = False  # One that is made at run time.

    def run(self) -> Any:
        self.visit_compound_statement(self._source.body)
        self._programs.frame = self._caller
        if self._result is None:
            return language.constexpr(None)
        if self._has_choice_of_returns:
            return self._merged(self._result, self._source.returned)
        return self._result

    def _merged(self, result: Any, returned: Sequence[ast.expr | None]) -> Any:
        """A number is no longer a constant if another `return` has something else in its place."""
        if isinstance(result, language.tuple):
            parts = [
                self._merged(part, [_element(each, at, len(result)) for each in returned])
                for at, part in enumerate(result)
            ]
            type_ = language.tuple_type([as_value(p).type for p in parts], result.type.fields)
            return language.tuple(parts, type_)
        differs = len({each and ast.dump(each) for each in returned}) > 1
        is_number = isinstance(unwrapped(result), int | float)
        return self.semantic.to_tensor(result) if differs and is_number else result

    def visit(self, node: ast.AST | None) -> Any:
        method: Any = getattr(self, f"visit_{type(node).__name__}", self.generic_visit)
        return method(node)

    def visit_compound_statement(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            self._programs.count_statement()
            self._note(statement)
            self.visit(statement)
            if self._result is not None:
                return

    def _note(self, node: ast.stmt | ast.expr) -> None:
        if not self._source.is_tritons:
            line = self.begin_line + node.lineno
            self._programs.frame = Frame(self.jit_fn.__name__, self.file_name, line, self._caller)

    def visit_Name(self, node: ast.Name) -> Any:
        if type(node.ctx) is ast.Store:
            return node.id
        if node.id in self.lscope:
            return self.lscope[node.id]
        if node.id not in self._source.globals:
            self._source.globals[node.id] = self._define_name_lookup()(node.id)
        return self._source.globals[node.id]

    def set_value(self, name: str, value: Any) -> None:
        self.lscope[name] = value

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        assert isinstance(node.target, ast.Name), "only a name can be assigned to"
        old = ast.Name(node.target.id, ast.Load())
        self.visit(ast.Assign([node.target], ast.BinOp(old, node.op, node.value), lineno=0))

    def call_Function(self, node: Any, function: Any, args: list[Any], keywords: Any) -> Any:
        if type(node) is ast.Call:
            self._note(node)
        if function is language.map_elementwise:
            return reductions.map_elementwise(self, *args, **keywords)
        run = partial(super().call_Function, node, function, args, keywords)
        if not internals.is_plain_builtin(function):
            return run()
        own = getattr(function, "__func__", function), *keywords
        given = [getattr(function, "__self__", None), *args, *keywords.values()]
        return replayed(self.semantic, own, given, run)

    def _apply_binary_method(self, node: Any, name: str, left: Any, right: Any) -> Any:
        run = partial(super()._apply_binary_method, node, name, left, right)
        if language.tensor not in (type(left), type(right)):
            return run()
        return replayed(self.semantic, name, (left, right), run)

    def call_JitFunction(self, function: Any, args: Sequence[Any], kwargs: Any) -> Any:
        bound = function.signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = {name: as_value(each) for name, each in bound.arguments.items()}
        return Visitor(function, self.semantic, arguments).run()

    def visit_Return(self, node: ast.Return) -> None:
        self._result = as_value(self.visit(node.value))

    def visit_If(self, node: ast.If) -> None:
        condition = self.visit(node.test)
        is_true = self._is_true(condition)
        if type(condition) is not language.tensor:
            self.visit_compound_statement(node.body if is_true else node.orelse)
            return
        if node not in self._source.branches:
            self._source.branches[node] = _Branch.of(node.body), _Branch.of(node.orelse)
        then, otherwise = self._source.branches[node]
        self._has_choice_of_returns |= bool(then.returned or otherwise.returned)
        before, self.lscope = self.lscope, dict(self.lscope)
        self.visit_compound_statement(node.body if is_true else node.orelse)
        # A constant does not outlive its branch, nor does a new name that the other one lacks.
        after, self.lscope = self.lscope, dict(before)
        for name in (then if is_true else otherwise).assigned & after.keys():
            is_in_both = name in then.assigned and name in otherwise.assigned
            if type(after[name]) is not language.constexpr and (name in before or is_in_both):
                assert type(before.get(name)) is not language.constexpr, "a constant is assigned to"
                self.lscope[name] = after[name]

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        condition = self.visit(node.test)
        chosen = self.visit(node.body if self._is_true(condition) else node.orelse)
        return self.semantic.to_tensor(chosen) if type(condition) is language.tensor else chosen

    def _is_true(self, condition: Any) -> bool:
        if isinstance(condition, language.condition):
            condition = condition.condition
        if type(condition) is not language.tensor:
            return bool(unwrapped(condition))
        assert condition.numel == 1, "the truth of a block is ambiguous"
        value = self.semantic.cast(condition, language.int1).handle
        self._programs.note_branch(value.source)
        return bool(uniform(value.data.reshape(-1)))

    def visit_While(self, node: ast.While) -> None:
        rounds = 0
        while True:
            before, changes = self.lscope, self._programs.accesses.changes
            if not self._is_true(self.visit(node.test)):  # This too may change memory.
                return
            self._run_round(node.body, is_first=not rounds)
            rounds += 1
            is_idle = not rounds % _ROUNDS_BETWEEN_LOOKS and _is_same(before, self.lscope)
            if is_idle and changes == self._programs.accesses.changes:
                if self._programs.is_synchronized:
                    raise Obstacle("a program that waits for a later one")
                self._note(node)
                raise self._programs.fault("hang", "a `while` loop never ends")

    def visit_For(self, node: ast.For) -> None:
        assert isinstance(node.iter, ast.Call) and isinstance(node.target, ast.Name)
        kind, name = self.visit(node.iter.func), node.target.id
        args = [self.visit(each) for each in node.iter.args]
        keywords = dict(self.visit(each) for each in node.iter.keywords)
        if kind is language.static_range:
            bounds = kind(*args, **keywords)
            for index in range(bounds.start.value, bounds.end.value, bounds.step.value):
                self.lscope[name] = language.constexpr(index)
                self.visit_compound_statement(node.body)
                if self._result is not None:
                    return
            return
        assert kind in (range, language.range), "a loop must be over a range"
        for number, index in enumerate(self._indices(language.range(*args, **keywords))):
            self.lscope[name] = index
            self._run_round(node.body, is_first=not number, index=name)

    def _indices(self, bounds: Any) -> Iterator[Any]:
        """A loop's variable, which has the type of its bounds. Only a constant step counts down."""
        parts = [self.semantic.to_tensor(each) for each in (bounds.start, bounds.end, bounds.step)]
        promote = self.semantic.integer_promote_impl
        dtype = promote(promote(parts[0].dtype, parts[1].dtype), parts[2].dtype)
        # The compiler extends each by the sign of that type, and compares them as signed.
        type_, is_signed = dtype.to_ir(self.builder), dtype.is_int_signed()
        values = [self.builder.create_int_cast(each.handle, type_, is_signed) for each in parts]
        start, end, step = (each.data.reshape(-1).astype(np.int64) for each in values)
        rounds = -((start - end) // np.where(step == 0, 1, step))
        if type(bounds.step) is language.tensor and (step <= 0).any():
            if ((step <= 0) & (start < end)).any():
                raise Obstacle("a loop with a computed step of 0 or less")
            rounds = np.where(step <= 0, 0, rounds)
        self._programs.note_branch(source := source_of(*values))
        numbers: Sequence[int] = range(uniform(np.maximum(rounds, 0)))
        if self._programs.call.samples and len(numbers) > 2 * _SAMPLED_ROUNDS:
            numbers = [*numbers[:_SAMPLED_ROUNDS], *numbers[-_SAMPLED_ROUNDS:]]
        for number in numbers:
            data = (start + number * step).astype(values[0].data.dtype)
            yield language.tensor(Value(data, (), source), dtype)

    def _run_round(self, body: Sequence[ast.stmt], *, is_first: bool, index: str = "") -> None:
        """Only the names that a loop began with outlive a round, and they keep their types."""
        before = self.lscope
        self.lscope = dict(before)
        self.visit_compound_statement(body)
        self.lscope = {name: self.lscope[name] for name in before}
        for name, value in self.lscope.items() if is_first else ():
            if value is not before[name] and name != index:
                self._verify_loop_carried_variable(name, value, before[name])


def as_value(value: Any) -> Any:
    is_value = isinstance(value, internals.BaseValue)
    is_function = isinstance(value, internals.JITCallable)
    return value if is_value and not is_function else language.constexpr(value)


def _element(node: ast.expr | None, at: int, length: int) -> ast.expr | None:
    return node.elts[at] if isinstance(node, ast.Tuple) and len(node.elts) == length else node


def _is_same(before: dict[str, Any], after: dict[str, Any]) -> bool:
    def is_same(old: Any, new: Any) -> bool:
        values = [getattr(each, "handle", None) for each in (old, new)]
        if not (isinstance(values[0], Value) and isinstance(values[1], Value)):
            return old is new
        return values[0].data.tobytes() == values[1].data.tobytes()

    return all(is_same(before[name], after[name]) for name in before)
