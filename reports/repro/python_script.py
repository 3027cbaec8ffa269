"""The statements of a Python repro: the calls, and the assertion that the defect breaks."""

from collections.abc import Iterable, Iterator

from opwitness.model.case import Alias, Args, tensors_in
from opwitness.model.dtypes import DTYPES
from opwitness.model.finding import Finding
from opwitness.model.limits import THREADED_ELEMENTS, THREADS
from opwitness.model.outcome import DEATHS, FILL
from opwitness.model.problem import Assertion
from opwitness.reports.repro.common import ReproContext, calls_to_make, hang_seconds
from opwitness.reports.repro.python_literals import (
    argument_list,
    argument_table,
    assignments,
    name_of,
    tensor_names,
)
from opwitness.reports.repro.python_loading import calls_python_kernel, loading

_WIDEN = """\
def widen(tensor):
    is_inexact = tensor.is_floating_point() or tensor.is_complex()
    dtype = torch.promote_types(tensor.dtype, torch.float64) if is_inexact else tensor.dtype
    return tensor.to(dtype, memory_format=torch.contiguous_format, copy=True)
"""
_TO_META = """\
def to_meta(tensor):
    storage = torch.empty(tensor.untyped_storage().nbytes(), dtype=tensor.dtype, device="meta")
    return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
"""


class Script:
    def __init__(self, finding: Finding, setting: ReproContext) -> None:
        self._finding, self._setting = finding, setting
        self._schema, self._check = finding.schema, finding.problem.assertion
        self._path = finding.signature.symptom.path
        self._inference = finding.case.plan.inference if self._path == "fake" else None
        self._loading = loading(finding, setting)

    def lines(self) -> Iterator[str]:
        yield from self._inputs_ahead()
        yield from self._set_up()
        if self._check.is_traced:
            yield from self._traced()
            return
        *earlier, last = calls_to_make(self._finding)
        for call in (*earlier, last):
            args = self._finding.case.calls[call]
            yield from ("", *self._assignments(call), "")
            if self._inference == "meta" and "device" in args:
                args = args | {"device": "meta"}
            if self._schema.is_random:
                yield "torch.manual_seed(0)"
            if call in earlier:
                yield from self._earlier_call(args)
            elif self._check.aspect in DEATHS:
                yield from self._survives(args)
            else:
                yield from self._assertion(args)

    def _inputs_ahead(self) -> Iterator[str]:
        """Code may set torch's default dtype, or flush subnormals to zero, as it loads."""
        calls = self._finding.case.calls
        if not self._loading:
            return
        yield "# The inputs come first, so that no setting of the loaded code changes them."
        if len(calls) == 1:
            yield from assignments(calls[0])
        else:
            yield "inputs = []"
            for args in calls:
                yield from (*assignments(args), f"inputs.append([{tensor_names(args)}])")
        yield ""

    def _assignments(self, call: int) -> list[str]:
        calls = self._finding.case.calls
        if not self._loading:
            return assignments(calls[call])
        return [f"[{tensor_names(calls[call])}] = inputs[{call}]"] if len(calls) > 1 else []

    def _earlier_call(self, args: Args) -> Iterator[str]:
        """One that is made on the finding's path only for the state that it leaves."""
        names, call = tensor_names(args), self._call(args)
        if self._inference == "meta":
            statements = [*self._enter_path(args), call]
        elif self._path == "fake":
            statements = [
                "with FakeTensorMode() as fake_mode, enable_python_dispatcher():",
                f"    [{names}] = map(fake_mode.from_tensor, [{names}])",
                f"    {call}",
            ]
        elif self._path == "decomposition":
            statements = [f"decomposition_table[op]{call.removeprefix('op')}"]
        else:
            statements = [call]
        yield from may_be_refused(statements)

    def _set_up(self) -> Iterator[str]:
        yield from self._loading
        if not calls_python_kernel(self._finding, self._setting):
            yield f"op = torch.ops.{self._schema.op}"
        if self._inference == "meta":
            yield from ("", "", _TO_META)
        if self._finding.case.largest >= THREADED_ELEMENTS:
            yield f"torch.set_num_threads({THREADS})"
        if self._check.aspect == "hang":
            yield f"signal.alarm({hang_seconds(self._finding)})"
        if self._check.aspect == "unwritten" or self._finding.reads_stray_memory:
            yield f"# Have glibc fill new memory with {FILL:#x} bytes."
            yield f"ctypes.CDLL(None).mallopt(-6, {FILL ^ 0xFF})"

    def _call(self, args: Args) -> str:
        if self._path == "kernel":
            return f"kernel({argument_list(self._schema, args, by_position=True)})"
        if self._path == "decomposition":
            return f"op({argument_list(self._schema.as_dispatched(args), args, by_position=True)})"
        return f"op({argument_list(self._schema, args, by_position=False)})"

    def _enter_path(self, args: Args) -> Iterator[str]:
        """Make a plain call take the finding's path."""
        names = tensor_names(args)
        if self._inference == "meta":
            yield f"[{names}] = map(to_meta, [{names}])"
        elif self._path == "fake":
            yield "fake_mode = FakeTensorMode().__enter__()"
            yield "dispatcher = enable_python_dispatcher()  # As export and compile do."
            yield "dispatcher.__enter__()"
            yield from [f"[{names}] = map(fake_mode.from_tensor, [{names}])"] * bool(names)
        elif self._path == "decomposition":
            yield "op = decomposition_table[op]"

    def _survives(self, args: Args) -> Iterator[str]:
        yield from self._enter_path(args)
        yield from may_be_refused([self._call(args)])

    def _assertion(self, args: Args) -> Iterator[str]:
        check, call = self._check, self._call(args)
        if check.aspect == "accepts-invalid":
            yield from self._survives(args)
            yield from ("else:", '    sys.exit("the illegal call was accepted")')
        elif check.aspect == "rejects-valid":
            yield from (*self._enter_path(args), call)
        elif check.aspect == "mutates-input":
            name = name_of(check.got)
            state = f"{name}.shape, {name}.stride(), {name}.untyped_storage().tolist()"
            yield from (*self._enter_path(args), f"before = {state}", call)
            yield f'assert before == ({state}), "the input was changed"'
        elif check.output is None:
            yield from (*self._enter_path(args), f"got = {call}")
            yield "got = got if isinstance(got, (tuple, list)) else [got]"
            yield from self._count("isinstance(each, torch.Tensor)", args)
        elif self._has_reference():
            yield from self._against_reference(args)
        else:
            yield from self._enter_path(args)
            *statements, result = self._result(args)
            yield from (*statements, f"got = {result}")
            if self._loading and check.aspect == "value":
                yield "torch.set_flush_denormal(False)  # In case the code under test set it."
            yield from against_literal(check, args)

    def _count(self, is_present: str, args: Args) -> Iterator[str]:
        count = self._check.expected - len(self._schema.written)
        if mask := args.get("output_mask"):
            yield f"got = [each for each, wanted in zip(got, {list(mask)}) if wanted]"
            count = sum(mask)
        yield f"assert sum({is_present} for each in got) == {count}, got"

    def _has_reference(self) -> bool:
        """Whether the script can get the right answer from eager, and need not state it."""
        check = self._check
        return not (
            self._path == "kernel"
            or check.aspect in ("unwritten", "alias")
            or check.is_stated
            or self._schema.writes_result
            or self._inference
            or self._finding.case.plan.separate  # Another call would change the state.
        )

    def _result(self, args: Args) -> list[str]:
        """Statements, and then an expression for the output that is wrong."""
        output, schema, statements = self._check.output or 0, self._schema, []
        result = self._call(args)
        if schema.returned == "scalar":
            statements.append(f"number = {result}")
            result = "torch.tensor(number, dtype=torch.float64 if type(number) is float else None)"
        elif schema.is_returned(output) or self._check.aspect == "alias":
            result += "" if self._returns_one() else f"[{output}]"
        else:
            statements.append(result)
            name = schema.output_name(output)
            result = name_of(args[name].name if isinstance(args[name], Alias) else name)
        return [*statements, f"torch.view_as_real({result})" if self._check.of_parts else result]

    def _returns_one(self) -> bool:
        schema = self._schema
        return schema.returned != "list" and max(schema.returns, len(schema.outs)) <= 1

    def _against_reference(self, args: Args) -> Iterator[str]:
        check, names = self._check, tensor_names(args)
        given = f"op, {names}" if names else "op"
        *statements, result = self._result(args)
        yield from ("", f"def run({given}):", *(f"    {line}" for line in statements))
        yield from (f"    return {result}", "", "")
        if check.aspect == "value":
            yield from (_WIDEN, "", f"expected = run(op, *map(widen, [{names}]))")
        else:
            yield f"expected = run({given})"
        if self._path == "fake":
            yield "with FakeTensorMode() as fake_mode, enable_python_dispatcher():"
            yield f"    got = run(op, *map(fake_mode.from_tensor, [{names}]))"
        elif self._path == "decomposition":
            yield f"got = run(decomposition_table[op]{given.removeprefix('op')})"
        else:
            yield f"got = run({given})"
        if check.aspect == "value":
            rounded = "" if check.tolerance else ".to(got.dtype)"
            yield _close(check, f"expected{_index(check)}{rounded}.item()")
        else:
            got, expected = (_aspect(name, check) for name in ("got", "expected"))
            yield f'assert {got} == {expected}, f"{self._path} {{{got}}}, eager {{{expected}}}"'

    def _traced(self) -> Iterator[str]:
        calls, at, check = self._finding.case.calls, self._finding.problem.call, self._check
        is_symbolic = self._inference == "symbolic"
        sizes = [p.name for p in self._schema.parameters if p.type == "SymInt" and is_symbolic]
        is_separate = self._finding.case.plan.separate
        traced = 0 if is_symbolic and not is_separate else at
        tracing = f"evaluate = trace(op, args, {sizes}, symbolic={is_symbolic})"
        for call in range(at + 1) if is_separate else sorted({traced, at}):
            yield from ("", *self._assignments(call))
            yield f"args = {argument_table(self._schema, calls[call])}"
            if call < traced:
                yield from may_be_refused([tracing])
            elif call == traced:
                yield tracing
        if check.expected is None:  # The trace fails, or pins a size that this call changes.
            yield "evaluate(args)"
            return
        yield from ("", "if got := evaluate(args):")
        if check.output is None:
            yield from (f"    {line}" for line in self._count("each is not None", calls[at]))
            return
        expected = check.expected[0]
        yield f"    got = got[{check.output}]"
        if check.aspect == "shape":
            yield f"    sizes = zip(got.least, {expected}, got.shape)"
            yield f"    assert len(got.shape) == {len(expected)}, got"
            yield "    assert all(low <= size <= high for low, size, high in sizes), got"
        elif check.aspect == "dtype":
            yield f"    assert got.dtype == torch.{expected}, got"
        else:
            yield f"    assert got.strides == {tuple(expected)}, got"


def may_be_refused(statements: Iterable[str]) -> Iterator[str]:
    yield from ("try:", *(f"    {line}" for line in statements), "except Exception as error:")
    yield '    print("refused:", error)'


def _index(check: Assertion) -> str:
    return f"[{', '.join(map(str, check.element))}]" if check.element else ""


def _aspect(name: str, check: Assertion) -> str:
    return f"{name}.stride()" if check.aspect == "stride" else f"{name}.{check.aspect}"


def _close(check: Assertion, expected: str) -> str:
    options = f"atol={check.tolerance!r}, rtol=0, equal_nan=True"
    return f"torch.testing.assert_close(got{_index(check)}.item(), {expected}, {options})"


def against_literal(check: Assertion, args: Args) -> Iterator[str]:
    if check.aspect == "unwritten":
        yield f"raw = got{_index(check)}.reshape(1).view(torch.uint8).tolist()"
        yield f'assert set(raw) != {{{check.got:#x}}}, "the element was never written"'
    elif check.aspect == "alias":
        for label, _ in tensors_in(args):
            if label in (view[0] for view in (check.got, check.expected) if view):
                relation = "is" if check.expected and check.expected[0] == label else "is not"
                yield f"assert got.untyped_storage() {relation} {name_of(label)}.untyped_storage()"
        if check.expected:
            yield f"assert got.storage_offset() == {check.expected[1]}, got.storage_offset()"
    elif check.aspect == "value" and check.got == check.expected:  # Zeros of opposite sign.
        yield f'assert str(got{_index(check)}.item()) == "{check.expected}", got'
    elif check.aspect == "value" and isinstance(check.expected, int):
        yield f"assert got{_index(check)}.item() == {check.expected}, got"
    elif check.aspect == "value":
        yield _close(check, repr(check.expected))
    else:
        answers = [
            f"torch.{each}" if each in list(DTYPES) else str(tuple(each)) for each in check.expected
        ]
        got = _aspect("got", check)
        yield f"assert {got} in [{', '.join(dict.fromkeys(answers))}], {got}"
