"""Helpers that several test files share."""

import faulthandler
import itertools
import json
import os
import random
import runpy
import shutil
import sys
import textwrap
import time
import traceback
from pathlib import Path
from typing import NamedTuple

from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.generate import draw_batch
from opwitness.fuzz.ops.registry import all_ops, known_op
from opwitness.fuzz.selftest.planting import edit_file
from opwitness.kernels_c.build import BUNDLED
from opwitness.model.case import Case
from opwitness.model.case_file import CaseFile, format_case_file
from opwitness.model.kinds import KINDS
from opwitness.model.search_space import SearchSpace
from opwitness.model.tensor import Spec, Tensor
from opwitness.reports.repro.python import python_repro
from opwitness.reports.repro.support import support_files
from opwitness.system.files import write_atomically

BAG = "aten._embedding_bag.default"
EMBEDDING = "aten.embedding.default"
CORPUS = Path(__file__).parents[1] / "corpus"
EXAMPLES = Path(__file__).parents[1] / "examples"
COULD_NOT_RUN = 125  # A repro's exit status.
COMMAND = [sys.executable, "-m", "opwitness"]
# The records that are written out, and a few of those that are derived from them.
DERIVED = ("aten.add.out", "aten.mul_.Tensor", "aten.max.dim_max", "aten.index_put_.default")
RECORDS = [op for op in all_ops().values() if not op.spec.variant or op.name in DERIVED]


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def findings(self):
        return json.loads(self.out)["findings"]


def tensor(values, dtype="float32", strides=None, offset=0):
    plain = Tensor.of(values, dtype)
    return Tensor(Spec(dtype, plain.shape, strides or plain.spec.strides, offset), plain.data)


def longs(values, **layout):
    return tensor(values, "int64", **layout)


def case(op, /, *calls, **args):
    schema = known_op(op).schema
    return Case(op, tuple(schema.with_defaults(call) for call in calls or [args]))


def bag(weight=((1.0,),), indices=(0,), offsets=(0,), **options):
    weight = weight if isinstance(weight, Tensor) else tensor(weight)
    indices, offsets = (t if isinstance(t, Tensor) else longs(t) for t in (indices, offsets))
    return case(BAG, weight=weight, indices=indices, offsets=offsets, **options)


def save(path, stored, **fields):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(format_case_file(CaseFile(stored, known_op(stored.op).schema, **fields)))
    return path


def batches(op, count, seed=0, n_payloads=4):
    source = random.Random(seed)
    return [
        draw_batch(RandomDraw(source, n_payloads), op, SearchSpace(planned=True, symbolic=True))
        for _ in range(count)
    ]


def symptoms(runner, given_case, path=None):
    (verdict,) = runner.run(known_op(given_case.op).spec, [given_case])
    found = [problem.symptom for problem in verdict.problems]
    return {
        each.kind if path else (each.path, each.kind) for each in found if path in (None, each.path)
    }


def python_target(path, body, op=EMBEDDING):
    """Writes a kernel whose body sees `args`, `weight`, `indices` and the right `out`."""
    Path(path).write_text(
        "import os, time, torch\n"
        "state = {}\n"
        "def kernel(*args):\n"
        "    weight, indices = args[:2]\n"
        f"    out = torch.ops.{op}(*args)\n"
        f"{textwrap.indent(textwrap.dedent(body), '    ')}\n"
        "    return out\n"
        f"KERNELS = {{{op!r}: kernel}}\n"
    )
    return f"python:{path}"


def unary_target(body, op="neg", path="k.py", supports=None):
    """Writes a kernel whose body sees `x` and the right `y`."""
    declared = f"SUPPORTS = {{'aten.{op}': {supports!r}}}\n" if supports else ""
    Path(path).write_text(
        "import os, time, torch\n"
        "state = {}\n"
        "def kernel(x):\n"
        f"    y = torch.{op}(x)\n"
        f"{textwrap.indent(textwrap.dedent(body), '    ')}\n"
        "    return y\n"
        f"KERNELS = {{'aten.{op}': kernel}}\n{declared}"
    )
    return f"python:{path}"


def neg(values, dtype="float32", **layout):
    return case("aten.neg.default", self=tensor(values, dtype, **layout))


def c_target(folder, file, edits):
    folder = Path(folder)
    folder.mkdir(exist_ok=True)
    for source in (BUNDLED / file, *BUNDLED.glob("*.h")):
        shutil.copyfile(source, folder / source.name)
    edit_file(folder / file, edits)
    return f"c:{folder}"


def read_run(folder):
    return json.loads(Path(folder, "run.json").read_text())


def processes_in(folder):
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if (process / "cwd").readlink() == folder and int(process.name) != os.getpid():
                yield process.name
        except OSError:
            continue


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def save_repro(finding, context):
    """Writes `repro.py` here, with the files that a run's repros share."""
    files = {"repro.py": python_repro(finding, context)} | support_files(context, Path())
    for name, text in files.items():
        write_atomically(Path(name), text)
    return Path("repro.py")


def script_fails(path):
    """Whether a repro fails for the reason that its header states. Any other failure is an error.

    It runs in a fork, which spares an import of torch, with opwitness out of its reach.
    """
    source, failed, broken = Path(path).read_text(), 98, COULD_NOT_RUN
    header = list(itertools.takewhile(lambda line: line.startswith("#"), source.splitlines()))
    sys.stdout.flush()
    pid = os.fork()
    if pid == 0:
        code = broken
        faulthandler.disable()
        try:
            sys.modules.update(dict.fromkeys(name for name in sys.modules if "opwitness" in name))
            runpy.run_path(str(path), run_name="__main__")
            code = 0
        except SystemExit as stop:
            code = broken if stop.code == COULD_NOT_RUN else failed if stop.code else 0
        except Exception as error:
            traceback.print_exc()
            code = failed if _is_stated(error, str(path), header) else broken
        finally:
            os._exit(code)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    kind = KINDS.by_name.get(header[0].split()[-1])
    died_as_stated = code != broken and kind and kind.kills_process
    assert code in (0, failed) or died_as_stated, f"the repro is broken ({code}):\n{source}"
    return code != 0


def _is_stated(error, path, header):
    """Whether an error is the repro's own assertion, or the refusal that its header quotes."""
    stack = traceback.extract_tb(error.__traceback__)
    line = next((each.line for each in stack if each.filename == path), "")
    is_from_helper = line.startswith("torch.testing.assert_close(")
    if is_from_helper or (line.startswith("assert ") and stack[-1].filename == path):
        return isinstance(error, AssertionError)

    def letters(text):
        return "".join(filter(str.isalpha, text.lower()))

    message = letters(str(error).strip().partition("\n")[0]) or letters(type(error).__name__)
    return message[:40] in letters("".join(header[1:]))
