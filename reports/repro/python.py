"""A finding as a script that needs only torch and the code under test."""

import re
from collections.abc import Sequence
from importlib import resources

from opwitness.model.finding import Finding
from opwitness.model.origin import COrigin, ExecuTorchOrigin, LoweredOrigin
from opwitness.reports.repro.c import c_source
from opwitness.reports.repro.common import ReproContext, as_run, header
from opwitness.reports.repro.cpp import cpp_source
from opwitness.reports.repro.lowered_script import LoweredScript, driver_source
from opwitness.reports.repro.python_script import Script

# Each import, by the text whose use calls for it.
_IMPORTS = {
    r"\bctypes\.": "import ctypes",
    r"\bimportlib\.": "import importlib",
    r"\bmmap\.": "import mmap",
    r"\brunpy\.": "import runpy",
    r"\bsignal\.": "import signal",
    r"\bsys\.": "import sys",
    r"\b(nan|inf)\b": "from math import inf, nan",
    r"\btorch\.": "\nimport torch",
    r"\benable_python_dispatcher\b": "from torch._dispatch.python import enable_python_dispatcher",
    r"\bFakeTensorMode\b": "from torch._subclasses.fake_tensor import FakeTensorMode",
    r"\bdecomposition_table\b": "from torch._decomp import decomposition_table",
}

_BUILD_AND_RUN = """\
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCE = \"\"\"\\
{source}\"\"\"
COMPILE = {steps!r}

with tempfile.TemporaryDirectory() as folder:
    Path(folder, {file!r}).write_text(SOURCE)
    for command in COMPILE:
        subprocess.run(command, cwd=folder, check=True)
    sys.exit(subprocess.run([Path(folder, "repro")]).returncode != 0)
"""


def python_repro(finding: Finding, setting: ReproContext) -> str:
    comment = "\n".join(f"# {line}".rstrip() for line in header(finding, setting))
    finding, origin = as_run(finding), setting.origin
    if finding.signature.symptom.path == "kernel" and isinstance(origin, COrigin):
        steps = origin.steps[finding.case.op]
        return f"{comment}\n{_building(c_source(finding, origin), 'repro.c', steps)}"
    if finding.signature.symptom.path == "kernel" and isinstance(origin, ExecuTorchOrigin):
        return (
            f"{comment}\n{_building(cpp_source(finding, origin), origin.SOURCE, [origin.command])}"
        )
    lowering = (
        origin
        if finding.signature.symptom.path == "kernel" and isinstance(origin, LoweredOrigin)
        else None
    )
    script = LoweredScript(finding, setting, lowering) if lowering else Script(finding, setting)
    body = re.sub(r"\n{4,}", "\n\n\n", "\n".join(script.lines())).strip("\n")
    imports = "\n".join(line for pattern, line in _IMPORTS.items() if re.search(pattern, body))
    if finding.problem.assertion.is_traced:
        imports += f"\n{_tracer()}\n"
    if lowering:
        standard = imports.partition("\nimport torch")[0].strip()
        imports = f"{standard}\n{driver_source(lowering)}\n"
    return f"{comment}\n{imports.strip()}\n\n{body}\n"


def _building(source: str, file: str, steps: Sequence[Sequence[str]]) -> str:
    quoted = source.replace("\\", "\\\\").replace('"""', r"\"\"\"")
    commands = [*map(list, steps[:-1]), [*steps[-1], "-o", "repro"]]
    return _BUILD_AND_RUN.format(source=quoted, file=file, steps=commands)


def _tracer() -> str:
    """The fuzzer's own means of tracing with symbols, less its docstring."""
    source = resources.files("opwitness.oracles").joinpath("pytorch/symbolic_sizes.py").read_text()
    return source.partition("\n\n")[2]
