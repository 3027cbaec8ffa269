"""What the interpreter needs of Triton's private interfaces. After an upgrade, read these first."""

import ast
import inspect
import re
from pathlib import Path

import pytest
from triton_support import floats, internals, kernel_of, run, tl

import opwitness
from opwitness.oracles.triton.builder import UNSUPPORTED
from opwitness.oracles.triton.memory_builder import Builder
from opwitness.oracles.triton.reductions import Semantic
from opwitness.oracles.triton.values import DTYPES
from opwitness.oracles.triton.visitor import Visitor

pytestmark = pytest.mark.extras

ENTRIES = {
    f"{getattr(owner, '__name__', type(owner).__name__)}.{name}": (owner, name, parameters)
    for owner, names in internals.RELIED_ON.items()
    for name, parameters in names.items()
}
# Functions of Triton's that build regions or signatures, which the interpreter never gets to.
BYPASSED = {"make_combine_region", "reduction", "associative_scan", "map_elementwise"}
BYPASSED |= {"_insertion_guard", "_flatten_ir_types"}


@pytest.mark.parametrize("entry", ENTRIES)
def test_what_we_rely_on_has_not_moved(entry):
    owner, name, parameters = ENTRIES[entry]
    assert hasattr(owner, name), f"{entry} has moved"
    if inspect.isfunction(found := getattr(owner, name)):
        now = [each for each in inspect.signature(found).parameters if each != "self"]
        assert now == parameters.split(), f"the parameters of {entry} have changed"
    else:
        assert not parameters, f"{entry} is no longer a function"


@pytest.mark.parametrize("ours", [Visitor, Semantic])
def test_the_table_has_all_that_we_override_or_call(ours):
    used = {*vars(ours), *re.findall(r"self\.(\w+)\(", inspect.getsource(ours))}
    inherited = {n for n in used if not n.startswith("__") and hasattr(ours.__base__, n)}
    assert inherited - internals.RELIED_ON[ours.__base__].keys() == set()
    stale = {name for name in vars(ours) if name.startswith("visit_")} - inherited
    assert stale == set(), "Triton no longer has these"


def test_the_table_has_every_private_name_that_we_read():
    private = set(re.findall(r"\w\.(_[a-z]\w+)", inspect.getsource(internals)))
    assert private - {name for _, name, _ in ENTRIES.values()} == set()


def test_a_reduction_still_keeps_its_function_in_a_closure():
    for function in (tl.reduce, tl.associative_scan):
        constants = inspect.unwrap(function).__code__.co_consts
        (region,) = [a for a in constants if getattr(a, "co_name", "") == "make_combine_region"]
        assert {"combine_fn", "_generator"} <= set(region.co_freevars)


def attributes_read(node, owner):
    """Each `X` of an `owner.X` under the node, but for those in functions that we bypass."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef) and child.name in BYPASSED:
            continue
        if isinstance(child, ast.Attribute) and ast.unparse(child.value).endswith(owner):
            yield child.attr
        yield from attributes_read(child, owner)


def read_by_the_language(owner):
    folder = Path(tl.__file__).parent
    files = [*folder.glob("*.py"), *folder.glob("extra/cuda/*.py")]
    return {name for a in files for name in attributes_read(ast.parse(a.read_text()), owner)}


def is_interpreted(name):
    """An inherited method must make a type, or leave the making of its value to ours."""
    method = getattr(Builder, name, None)
    if method is None or method.__module__.startswith("opwitness"):
        return method is not None
    names = {*method.__code__.co_names}
    return name.endswith("_ty") or not names or bool(names & {"binary_op", "unary_op"})


def test_every_call_of_the_builder_is_interpreted_or_unsupported_by_name():
    called = read_by_the_language("builder") | {f"get_{name}" for name in DTYPES}
    called -= {"options", "codegen_fns", "get_void_ty"}  # No value has the last one's type.
    assert {"create_fadd", "create_dot", *UNSUPPORTED} <= called
    assert {name for name in called if not is_interpreted(name)} == set()
    assert not is_interpreted("create_idiv"), "this one does make a handle of the stock kind"


def test_only_hints_ask_anything_of_a_value():
    assert read_by_the_language(".handle") == {"set_attr", "get_context"}
    asking = {
        name
        for name, each in vars(internals.TritonSemantic).items()
        if inspect.isfunction(each) and "set_attr" in each.__code__.co_names
    }
    assert asking and asking <= vars(Semantic).keys()


def test_a_launch_leaves_triton_as_it_was():
    before, out = dict(vars(internals.JITFunction)), floats(0)
    run(kernel_of("out", "tl.store(out, 2)"), out)
    assert out.item() == 2 and dict(vars(internals.JITFunction)) == before


def imported_by(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
        elif isinstance(node, ast.Call) and "import" in ast.unparse(node.func):
            yield from (str(a.value) for a in node.args if isinstance(a, ast.Constant))


def test_only_one_module_imports_triton():
    # Some packages are links, which a recursive pattern does not follow.
    home = Path(opwitness.__file__).parent
    files = [*home.glob("*.py"), *[a for folder in home.iterdir() for a in folder.rglob("*.py")]]
    importers = {
        file.resolve()
        for file in files
        if any(name.partition(".")[0] == "triton" for name in imported_by(file))
    }
    assert importers == {Path(internals.__file__).resolve()}
