"""A finding as a script that needs only torch and the code under test."""

import re
from collections.abc import Iterator

from opwitness.model.case import Args
from opwitness.model.dtypes import DTYPES
from opwitness.model.finding import Finding
from opwitness.model.origin import COrigin, PythonOrigin
from opwitness.model.outcome import DEATHS, FILL
from opwitness.model.problem import Check
from opwitness.reports.python_literals import argument_list, assignments, name_of, tensor_names
from opwitness.reports.repro_c import c_source
from opwitness.reports.repro_common import Setting, calls_to_make, header

_HANG_SECONDS = 5

# Each import, by the text whose use calls for it.
_IMPORTS = {
    r"\bctypes\.": "import ctypes",
    r"\bimportlib\.": "import importlib",
    r"\brunpy\.": "import runpy",
    r"\bsignal\.": "import signal",
    r"\bsys\.": "import sys",
    r"\b(nan|inf)\b": "from math import inf, nan",
    r"\btorch\.": "\nimport torch",
    r"\bFakeTensorMode\b": "from torch._subclasses.fake_tensor import FakeTensorMode",
    r"\bdecomposition_table\b": "from torch._decomp import decomposition_table",
}

_WIDEN = """\
def widen(tensor):
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    return tensor.to(dtype, memory_format=torch.contiguous_format, copy=True)
"""

_BUILD_AND_RUN = """\
import subprocess
import sys
import tempfile

SOURCE = \"\"\"\\
{source}\"\"\"
COMPILE = {command!r}

with tempfile.TemporaryDirectory() as folder:
    program = folder + "/repro"
    command = [*COMPILE, "-x", "c", "-", "-lm", "-o", program]
    subprocess.run(command, input=SOURCE.encode(), check=True)
    sys.exit(subprocess.run([program]).returncode != 0)
"""


def python_repro(finding: Finding, setting: Setting) -> str:
    comment = "\n".join(f"# {line}".rstrip() for line in header(finding, setting))
    origin = setting.origin
    if finding.signature.symptom.path == "kernel" and isinstance(origin, COrigin):
        source = c_source(finding).replace("\\", "\\\\").replace('"""', r"\"\"\"")
        command = [*origin.command, *origin.sources[finding.case.op]]
        return f"{comment}\n{_BUILD_AND_RUN.format(source=source, command=command)}"
    body = "\n".join(_Script(finding, setting).lines())
    imports = "\n".join(line for pattern, line in _IMPORTS.items() if re.search(pattern, body))
    return f"{comment}\n{imports.strip()}\n\n{body}\n"


class _Script:
    def __init__(self, finding: Finding, setting: Setting) -> None:
        self._finding, self._setting = finding, setting
        self._schema, self._check = finding.schema, finding.problem.check
        self._path = finding.signature.symptom.path

    def lines(self) -> Iterator[str]:
        yield from self._set_up()
        for call in calls_to_make(self._finding):
            args = self._finding.case.calls[call]
            yield ""
            yield from assignments(args)
            yield ""
            if self._check.aspect in DEATHS:
                yield from self._survives(args)
            elif call < self._finding.problem.call:
                yield self._call(args)
            else:
                yield from self._assertion(args)

    def _set_up(self) -> Iterator[str]:
        for place in self._setting.imports:
            yield (
                f"runpy.run_path({place!r})"
                if place.startswith("/")
                else f"importlib.import_module({place!r})"
            )
        origin = self._setting.origin
        if self._path == "kernel" and isinstance(origin, PythonOrigin):
            key = origin.keys[self._schema.op]
            yield f"sys.path.append({origin.folder!r})"
            if origin.file:
                yield f'kernel = runpy.run_path({origin.file!r})["KERNELS"][{key!r}]'
            else:
                yield f"kernel = importlib.import_module({origin.module!r}).KERNELS[{key!r}]"
        else:
            yield f"op = torch.ops.{self._schema.op}"
        if self._check.aspect == "hang":
            yield f"signal.alarm({_HANG_SECONDS})"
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
        if self._path == "fake":
            names = tensor_names(args)
            yield "fake_mode = FakeTensorMode()"
            yield f"[{names}] = map(fake_mode.from_tensor, [{names}])"
        elif self._path == "decomposition":
            yield "op = decomposition_table[op]"

    def _survives(self, args: Args) -> Iterator[str]:
        yield from self._enter_path(args)
        yield from ("try:", f"    {self._call(args)}", "except Exception as error:")
        yield '    print("refused:", error)'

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
            count = check.expected - len(self._schema.written)
            yield f"assert sum(isinstance(each, torch.Tensor) for each in got) == {count}, got"
        elif self._path == "kernel" or check.aspect == "unwritten":
            yield from self._enter_path(args)
            *statements, result = self._result(args)
            yield from (*statements, f"got = {result}", *_against_literal(check))
        else:
            yield from self._against_reference(args)

    def _result(self, args: Args) -> list[str]:
        """Statements, and then an expression for the output that is wrong."""
        output, returns = self._check.output or 0, self._schema.returns
        if output >= returns:
            return [self._call(args), name_of(self._schema.output_name(output))]
        return [self._call(args) + (f"[{output}]" if returns > 1 else "")]

    def _against_reference(self, args: Args) -> Iterator[str]:
        check, names = self._check, tensor_names(args)
        *statements, result = self._result(args)
        yield from ("", f"def run(op, {names}):", *(f"    {line}" for line in statements))
        yield from (f"    return {result}", "", "")
        if check.aspect == "value":
            yield from (_WIDEN, "", f"expected = run(op, *map(widen, [{names}]))")
        else:
            yield f"expected = run(op, {names})"
        if self._path == "fake":
            yield "with FakeTensorMode() as fake_mode:"
            yield f"    got = run(op, *map(fake_mode.from_tensor, [{names}]))"
        else:
            function = "decomposition_table[op]" if self._path == "decomposition" else "op"
            yield f"got = run({function}, {names})"
        if check.aspect == "value":
            rounded = "" if check.tolerance else ".to(got.dtype)"
            yield _close(check, f"expected{_index(check)}{rounded}.item()")
        else:
            got, expected = (_aspect(name, check) for name in ("got", "expected"))
            yield f'assert {got} == {expected}, f"{self._path} {{{got}}}, eager {{{expected}}}"'


def _index(check: Check) -> str:
    return f"[{', '.join(map(str, check.element))}]" if check.element else ""


def _aspect(name: str, check: Check) -> str:
    return f"{name}.stride()" if check.aspect == "stride" else f"{name}.{check.aspect}"


def _close(check: Check, expected: str) -> str:
    options = f"atol={check.tolerance!r}, rtol=0, equal_nan=True"
    return f"torch.testing.assert_close(got{_index(check)}.item(), {expected}, {options})"


def _against_literal(check: Check) -> Iterator[str]:
    if check.aspect == "unwritten":
        yield f"raw = got{_index(check)}.reshape(1).view(torch.uint8).tolist()"
        yield f'assert set(raw) != {{{check.got:#x}}}, "the element was never written"'
    elif check.aspect == "value" and check.got == check.expected:  # Zeros of opposite sign.
        yield f'assert str(got{_index(check)}.item()) == "{check.expected}", got'
    elif check.aspect == "value":
        yield _close(check, repr(check.expected))
    else:
        answers = [
            f"torch.{each}" if each in list(DTYPES) else str(tuple(each)) for each in check.expected
        ]
        got = _aspect("got", check)
        yield f"assert {got} in [{', '.join(dict.fromkeys(answers))}], {got}"
