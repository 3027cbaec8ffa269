"""A finding as a script that needs only torch and the code under test."""

import ast
import re
from functools import cache, partial
from importlib import resources
from pathlib import Path

from msgspec.structs import replace

from opwitness.model import argument_roles, limits, lowering
from opwitness.model.derivative import MODES
from opwitness.model.finding import Finding
from opwitness.model.kinds import REJECTS_VALID, kind_of
from opwitness.model.origin import LoweredOrigin, Origin
from opwitness.model.paths import path_of
from opwitness.reports.repro import extension, rendering
from opwitness.reports.repro.building import Build
from opwitness.reports.repro.common import ReproContext, as_run, calls_to_make, header, kind_shown
from opwitness.reports.repro.native import native_program
from opwitness.reports.repro.project import Project
from opwitness.reports.repro.python_literals import Literals

_STANDARD_MODULES = ("base64", "ctypes", "importlib", "mmap", "runpy", "signal", "sys", "zlib")
# Each import, by the text whose use calls for it.
_IMPORTS = {
    **{rf"\b{module}\.": f"import {module}" for module in _STANDARD_MODULES},
    r"\bos\.environ\b": "import os",
    r"\b(nan|inf)\b": "from math import inf, nan",
    r"\btorch\.": "\nimport torch",
    r"\bsympy\.": "import sympy",
    r"\benable_python_dispatcher\b": "from torch._dispatch.python import enable_python_dispatcher",
    r"\bFakeTensorMode\b": "from torch._subclasses.fake_tensor import FakeTensorMode",
    r"\bdecomposition_table\b": "from torch._decomp import decomposition_table",
    r"\bShapeEnv\b": "from torch.fx.experimental.symbolic_shapes import ShapeEnv",
}
_OWN_IMPORT = re.compile(r"from opwitness\.oracles\.([\w.]+) import (\w+) as (\w+)\n")


def python_repro(finding: Finding, context: ReproContext) -> str:
    context = context.for_finding(finding)
    origin = context.origin_of(finding)
    if origin and origin.SOURCE:
        source, asserts = native_program(finding, origin, origin.TEMPLATE)
        build = Build.of(origin, finding.case.op, context.project)
        variables = {"source": source, "file": origin.SOURCE, "build": build}
        script = rendering.render("python/build_and_run.py.j2", variables)
    else:
        script, asserts = _script(as_run(finding), context)
    comment = "\n".join(f"# {line}".rstrip() for line in header(finding, context, asserts))
    return f"{comment}\n{script}"


def brief_script(finding: Finding, context: ReproContext, *, packs: bool) -> str | None:
    """The script for a bug report, with no code of ours. `None` if none would show the defect."""
    script, asserts = _script(as_run(finding), context, is_brief=True, packs=packs)
    return script if asserts else None


def landmark_of(finding: Finding, context: ReproContext) -> str | None:
    """A file by which the script knows the project's folder, if it needs any of it."""
    origin, project = context.origin_of(finding), context.project
    origin = origin or context.extension
    named = [*(origin.modules() if origin else ()), *_modules(finding, context)]
    files = [each if each.startswith("/") else project.file_of(each) for each in named]
    return next(filter(None, map(project.relative, filter(None, files))), None)


def _is_pytorchs_op(finding: Finding) -> bool:
    return finding.schema.op.startswith(("aten.", "quantized."))


def _modules(finding: Finding, context: ReproContext) -> list[str]:
    of_target = () if _is_pytorchs_op(finding) else context.target_imports
    return list(dict.fromkeys((*context.imports, *of_target)))


def _script(
    finding: Finding, context: ReproContext, *, is_brief: bool = False, packs: bool = False
) -> tuple[str, bool]:
    """The script's source, and whether it asserts the defect."""
    if device := context.device_of(finding):
        calls = (argument_roles.on_device(args, device) for args in finding.case.calls)
        finding = replace(finding, case=finding.case.with_calls(*calls))
    source = kind_of(finding.signature.symptom).assertion or kind_shown(finding).assertion
    # The macros of these two call each other, so both are filled in once they are in scope.
    executor: rendering.Variables = {}
    assertions: rendering.Variables = {}
    literals = Literals(finding.schema, is_brief=is_brief, packs=packs)
    landmark = landmark_of(finding, context)
    variables = rendering.variables_for(finding, context.origin) | {
        "executor": executor,
        "assertions": assertions,
        "py": literals,
        "own_assertion": source
        and rendering.render_source(source, assertion=finding.problem.assertion),
        "calls_to_make": calls_to_make(finding),
        "can_ask_eager": _can_ask_eager(finding),
        "is_pytorchs_op": _is_pytorchs_op(finding),
        "modules": _modules(finding, context),
        "loads_users_code": bool(landmark or context.imports or context.origin_of(finding)),
        "argument_roles": argument_roles,
        "limits": limits,
        "lowering": lowering,
        "copy_of": _copy_of,
        "constant_of": _constant_of,
        "function_of": _function_of,
        "modes": MODES,
        "mlir_type": _mlir_type,
        "imports_for": _imports_for,
        "is_brief": is_brief,
        "device": device,
        "project": context.project,
        "path": partial(_brief_path if is_brief else _path, context.project),
        "landmark": landmark,
        **_errors(finding),
    }
    variables["extension"] = built = extension.extension_of(finding, context, is_brief=is_brief)
    variables |= extension.variables_for(finding, context, built) if built else {}
    assertions |= rendering.macros("python/assertions.py.j2", variables)
    name = rendering.OTHER if source else rendering.assertion_name(finding, assertions)
    if finding.problem.assertion.derivative:
        assertions |= rendering.macros("python/derivative.py.j2", variables)
        name = "derivative"
    variables["assertion_name"] = name
    own = _executor_template(finding, context)
    for template in ("eager", own):
        executor |= rendering.macros(f"python/executors/{template}.py.j2", variables)
    if device or finding.problem.launches:
        template = f"python/executors/{'device' if device else 'triton'}.py.j2"
        executor |= rendering.macros(template, variables | {"inner": dict(executor)})
    if is_brief and not _shorten(executor, own, context.origin_of(finding), variables):
        return "", False
    literals.avoid_names_in(executor["definitions"]() + executor["load"]())
    script = rendering.render("python/program.py.j2", variables).lstrip()
    return script, bool(source) or name != rendering.OTHER


def _shorten(
    executor: rendering.Variables, name: str, origin: Origin | None, variables: rendering.Variables
) -> bool:
    """Replace the macros that copy our code. Returns whether the script still shows the defect."""
    if rendering.has_template(template := f"brief/python/{name}.py.j2"):
        executor |= rendering.macros(template, variables)
    if isinstance(origin, LoweredOrigin):
        if not rendering.has_template(template := f"brief/stacks/{origin.driver}.py.j2"):
            return False
        own = rendering.macros(template, variables)
        if base := own.get("builds_on"):
            executor |= rendering.macros(f"brief/stacks/{base}.py.j2", variables)
        executor |= own
    return bool(executor.get("is_faithful", True))


def _path(project: Project, path: str | Path) -> str:
    """An expression for one of the user's files."""
    if (relative := project.relative(path)) is None:
        return repr(str(path))
    return "str(PROJECT)" if relative == "." else f"str(PROJECT / {relative!r})"


def _brief_path(project: Project, path: str | Path, start: str = "") -> str:
    relative = project.relative(path)
    return repr(str(path) if relative is None else start + relative)


def _errors(finding: Finding) -> rendering.Variables:
    """Which errors show the defect, and which of those only mean that something is missing."""
    kind = kind_shown(finding)
    if not (kind.kills_process or kind is REJECTS_VALID or kind.assertion):
        return {"is_asserted": True, "accidents": []}
    missing = {"ImportError": "ImportError|ModuleNotFound", "FileNotFoundError": "FileNotFound"}
    accidents = [k for k, said in missing.items() if not re.search(said, finding.problem.detail)]
    return {"is_asserted": False, "accidents": accidents}


def _executor_template(finding: Finding, context: ReproContext) -> str:
    path = path_of(finding.signature.symptom)
    if origin := context.origin_of(finding):
        return origin.TEMPLATE
    if finding.in_reference:
        return "reference"
    if finding.problem.assertion.is_traced:
        return "traced"
    return "meta" if not path.has_values and finding.case.plan.inference == "meta" else path.name


def _can_ask_eager(finding: Finding) -> bool:
    """Whether the script can get the right answer from eager, and so need not state it."""
    path, plan = path_of(finding.signature.symptom), finding.case.plan
    return path.is_pytorch and not (
        finding.problem.assertion.is_stated
        or finding.in_reference
        or finding.schema.writes_result
        or (plan.inference and not path.has_values)
        or plan.separate  # Another call would change the state.
    )


def _imports_for(body: str, definitions: str) -> str:
    """The imports that a script's body needs, and that the copied definitions lack."""
    needed = (line for pattern, line in _IMPORTS.items() if re.search(pattern, body))
    return "\n".join(line for line in needed if line.strip() not in definitions.splitlines())


@cache
def _copy_of(module: str) -> str:
    """The source of a module in `oracles`, less its docstring, with our own imports inlined."""
    file = resources.files("opwitness.oracles") / f"{module.replace('.', '/')}.py"
    source = file.read_text().partition('"""\n\n')[2]
    return _OWN_IMPORT.sub(lambda used: f"{_copy_of(used[1])}\n\n{used[3]} = {used[2]}\n", source)


@cache
def _function_of(module: str, *names: str) -> str:
    """The source of functions in `oracles`, and of those that they call, with no annotations."""
    tree = ast.parse(_copy_of(module))
    functions = {each.name: each for each in tree.body if isinstance(each, ast.FunctionDef)}
    wanted = list(names)
    for each in wanted:
        used = (node.id for node in ast.walk(functions[each]) if isinstance(node, ast.Name))
        wanted += [other for other in dict.fromkeys(used) if other in functions.keys() - wanted]
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    return "".join(f"\n\n{ast.unparse(v)}\n" for k, v in functions.items() if k in wanted) + "\n"


@cache
def _constant_of(module: str, name: str) -> str:
    """A string that a module in `oracles` defines. Importing the module would import torch."""
    assignments = (
        each for each in ast.parse(_copy_of(module)).body if isinstance(each, ast.Assign)
    )
    value = next(each.value for each in assignments if ast.unparse(each.targets[0]) == name)
    return str(ast.literal_eval(value))


def _mlir_type(dtype: str) -> str:
    """An element type as the torch dialect writes it."""
    prefixes = {"bfloat": "bf", "float": "f", "uint": "ui", "int": "si", "bool": "i1"}
    return re.sub("^[a-z]+", lambda found: prefixes.get(found[0], found[0]), dtype)
