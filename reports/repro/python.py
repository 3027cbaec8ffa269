"""A finding as a script that needs only torch and the code under test."""

import re
from importlib import resources

from opwitness.model import argument_roles, limits, lowering
from opwitness.model.finding import Finding
from opwitness.model.kinds import kind_of
from opwitness.model.paths import path_of
from opwitness.reports.repro import rendering
from opwitness.reports.repro.common import ReproContext, as_run, calls_to_make, header, kind_shown
from opwitness.reports.repro.native import native_program
from opwitness.reports.repro.python_literals import Literals

_STANDARD_MODULES = ("ctypes", "importlib", "mmap", "runpy", "signal", "sys")
# Each import, by the text whose use calls for it.
_IMPORTS = {
    **{rf"\b{module}\.": f"import {module}" for module in _STANDARD_MODULES},
    r"\b(nan|inf)\b": "from math import inf, nan",
    r"\btorch\.": "\nimport torch",
    r"\benable_python_dispatcher\b": "from torch._dispatch.python import enable_python_dispatcher",
    r"\bFakeTensorMode\b": "from torch._subclasses.fake_tensor import FakeTensorMode",
    r"\bdecomposition_table\b": "from torch._decomp import decomposition_table",
}
_OWN_IMPORT = re.compile(r"from opwitness\.oracles\.([\w.]+) import (\w+) as (\w+)\n")


def python_repro(finding: Finding, context: ReproContext) -> str:
    origin = context.origin_of(finding)
    if origin and origin.SOURCE:
        source, asserts = native_program(finding, origin, origin.TEMPLATE)
        *steps, last = map(list, origin.build_steps(finding.case.op))
        commands = [*steps, [*last, "-o", "repro"]]
        variables = {"source": source, "file": origin.SOURCE, "commands": commands}
        script = rendering.render("python/build_and_run.py.j2", variables)
    else:
        script, asserts = _script(as_run(finding), context)
    comment = "\n".join(f"# {line}".rstrip() for line in header(finding, context, asserts))
    return f"{comment}\n{script}"


def _script(finding: Finding, context: ReproContext) -> tuple[str, bool]:
    """The script's source, and whether it asserts the defect."""
    is_pytorchs_op = finding.schema.op.startswith(("aten.", "quantized."))
    modules = (*context.imports, *(() if is_pytorchs_op else context.target_imports))
    source = kind_of(finding.signature.symptom).assertion or kind_shown(finding).assertion
    # The macros of these two call each other, so both are filled in once they are in scope.
    executor: rendering.Variables = {}
    assertions: rendering.Variables = {}
    literals = Literals(finding.schema)
    variables = rendering.variables_for(finding, context.origin) | {
        "executor": executor,
        "assertions": assertions,
        "py": literals,
        "own_assertion": source
        and rendering.render_source(source, assertion=finding.problem.assertion),
        "calls_to_make": calls_to_make(finding),
        "can_ask_eager": _can_ask_eager(finding),
        "is_pytorchs_op": is_pytorchs_op,
        "modules": list(dict.fromkeys(modules)),
        "argument_roles": argument_roles,
        "limits": limits,
        "lowering": lowering,
        "copy_of": _copy_of,
        "imports_for": _imports_for,
    }
    assertions |= rendering.macros("python/assertions.py.j2", variables)
    name = rendering.OTHER if source else rendering.assertion_name(finding, assertions)
    variables["assertion_name"] = name
    for template in ("eager", _executor_template(finding, context)):
        executor |= rendering.macros(f"python/executors/{template}.py.j2", variables)
    literals.avoid_names_in(executor["definitions"]() + executor["load"]())
    script = rendering.render("python/program.py.j2", variables).lstrip()
    return script, bool(source) or name != rendering.OTHER


def _executor_template(finding: Finding, context: ReproContext) -> str:
    path = path_of(finding.signature.symptom)
    if origin := context.origin_of(finding):
        return origin.TEMPLATE
    if finding.problem.assertion.is_traced:
        return "traced"
    return "meta" if not path.has_values and finding.case.plan.inference == "meta" else path.name


def _can_ask_eager(finding: Finding) -> bool:
    """Whether the script can get the right answer from eager, and so need not state it."""
    path, plan = path_of(finding.signature.symptom), finding.case.plan
    return path.is_pytorch and not (
        finding.problem.assertion.is_stated
        or finding.schema.writes_result
        or (plan.inference and not path.has_values)
        or plan.separate  # Another call would change the state.
    )


def _imports_for(body: str, definitions: str) -> str:
    """The imports that a script's body needs, and that the copied definitions lack."""
    needed = (line for pattern, line in _IMPORTS.items() if re.search(pattern, body))
    return "\n".join(line for line in needed if line.strip() not in definitions.splitlines())


def _copy_of(module: str) -> str:
    """The source of a module in `oracles`, less its docstring, with our own imports inlined."""
    file = resources.files("opwitness.oracles") / f"{module.replace('.', '/')}.py"
    source = file.read_text().partition("\n\n")[2]
    return _OWN_IMPORT.sub(lambda used: f"{_copy_of(used[1])}\n\n{used[3]} = {used[2]}\n", source)
