"""A finding as a script that needs only torch and the code under test."""

import re
from importlib import resources

from opwitness.model.finding import Finding
from opwitness.model.origin import COrigin
from opwitness.reports.python_script import Script
from opwitness.reports.repro_c import c_source
from opwitness.reports.repro_common import Setting, header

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
    body = "\n".join(Script(finding, setting).lines())
    imports = "\n".join(line for pattern, line in _IMPORTS.items() if re.search(pattern, body))
    if finding.problem.check.is_traced:
        imports += f"\n{_tracer()}\n"
    return f"{comment}\n{imports.strip()}\n\n{body}\n"


def _tracer() -> str:
    """The fuzzer's own means of tracing with symbols, less its docstring."""
    source = resources.files("opwitness.oracles").joinpath("symbolic_sizes.py").read_text()
    return source.partition("\n\n")[2]
