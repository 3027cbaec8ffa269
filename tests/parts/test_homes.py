"""Each seam has one home: few files outside it know a kind, a path or a mode by its name."""

import ast
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from opwitness.fuzz.derived import FLAGS
from opwitness.model.kinds import KINDS
from opwitness.model.paths import PATHS

ROOT = Path(__file__).parents[2]
MOST_FILES = 5
NAMES_IN_CODE = {"gradients": r'\bGradients\(|"gradients"'}


@cache
def sources():
    folders = ("fuzz", "oracles", "kernels_c", "reports", "src")
    files = {file.resolve() for folder in folders for file in (ROOT / folder).rglob("*.py")}
    return {str(file.relative_to(ROOT.resolve())): file.read_text() for file in files}


@cache
def comparisons(name):
    tree = ast.parse(sources()[name])
    return [ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Compare)]


def compared_with(names, subject=""):
    """Finds the files that compare something with one of these strings, or with its constant."""
    constants = "|".join(name.upper().replace("-", "_") for name in names)
    pattern = re.compile(rf"'({'|'.join(names)})'|\b({constants})\b")
    return lambda name: any(pattern.search(c) and re.search(subject, c) for c in comparisons(name))


def mentions(pattern):
    return lambda name: re.search(pattern, sources()[name])


ROWS = {
    "a kind": (compared_with(KINDS.by_name, r"kind|\.aspect"), ["src/opwitness/model/kinds/"]),
    "a path": (compared_with(PATHS), ["src/opwitness/model/paths.py"]),
    "a derived call with a flag": (
        # "gradients" is also an ordinary word, so only its class and its key count.
        mentions("|".join(NAMES_IN_CODE.get(name, f"(?i:(?<![a-z]){name})") for name in FLAGS)),
        ["fuzz/derived/"],
    ),
    "whether a target compiles": (
        mentions(r"\.compiles\b|space\.lowerings|\.programs or|\.in_sequence"),
        ["oracles/targets/compilers/"],
    ),
    "who the reference is": (
        mentions(r"\.(stand_in|judged_by|variant|eager_decides|yields_to_namesake)\b"),
        ["oracles/op_spec.py"],
    ),
    "an argument": (
        mentions(r'"(output_mask|memory_format|training|running_mean|condition|weight)"'),
        ["src/opwitness/model/argument_roles.py", "fuzz/ops/", "fuzz/generation/strategies/"],
    ),
}


def outside_home(row):
    is_tested_in, homes = ROWS[row]
    return sorted(
        name for name in sources() if not name.startswith((*homes,)) and is_tested_in(name)
    )


@pytest.mark.parametrize("row", ROWS)
def test_few_files_outside_a_home_know_a_name(row):
    assert len(outside_home(row)) <= MOST_FILES, outside_home(row)


def test_the_parts_are_tested_without_torch():
    modules = ", ".join(file.stem for file in Path(__file__).parent.glob("test_*.py"))
    program = (
        f"import sys, {modules}\n"
        "test_shrinker.test_it_keeps_only_what_the_predicate_needs(0)\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-B", "-c", program], cwd=Path(__file__).parent, check=True)
