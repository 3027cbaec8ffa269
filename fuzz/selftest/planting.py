"""Makes the copy that carries a defect, and searches it."""

import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.fuzz import references
from opwitness.fuzz.campaign import Campaign
from opwitness.fuzz.dealing import Budget
from opwitness.fuzz.jobs import Bench
from opwitness.fuzz.known import KnownDefects
from opwitness.fuzz.op import Op
from opwitness.fuzz.ops import all_ops
from opwitness.fuzz.selftest.defects import Defect
from opwitness.fuzz.selftest.live import LiveDefect
from opwitness.kernels_c.build import BUNDLED
from opwitness.model.events import Found
from opwitness.model.finding import Finding
from opwitness.oracles.examiner import Examiner
from opwitness.oracles.targets import load_target
from opwitness.oracles.targets.base import Target
from opwitness.oracles.targets.c import CKernels
from opwitness.oracles.user_code import import_user_code


@dataclass(frozen=True)
class Attempt:
    defect: Defect | LiveDefect
    seconds: float  # Of searching and shrinking; the build is not counted.
    finding: Finding | None


def edit_file(path: Path, edits: Mapping[str, str]) -> None:
    text = path.read_text()
    for old, new in edits.items():
        if text.count(old) != 1:
            raise OpwitnessError(f"cannot plant a defect: {path.name} must hold {old!r} just once")
        text = text.replace(old, new)
    path.write_text(text)


@contextlib.contextmanager
def planted(defect: Defect) -> Iterator[tuple[Examiner, Op]]:
    """An examiner and an op record in which the defect is live, and under test."""
    op = all_ops()[defect.op]
    is_kernel = defect.path == "kernel"
    home = BUNDLED if is_kernel else Path(references.__file__).parent
    with tempfile.TemporaryDirectory(prefix="opwitness-") as folder:
        for source in (home / defect.file, *home.glob("*.h")):
            shutil.copyfile(source, Path(folder, source.name))
        copy = Path(folder, defect.file)
        edit_file(copy, defect.edits)
        target = (
            Target("bundled", CKernels(copy, sanitized=defect.sanitized))
            if is_kernel
            else Target("torch")
        )
        with Examiner(target) as examiner:
            yield examiner, op if is_kernel else _with_fake_from(copy, op)


def _with_fake_from(file: Path, op: Op) -> Op:
    fake = op.semantics.fake
    assert isinstance(fake, partial)
    edited = partial(getattr(import_user_code(str(file)), fake.func.__name__), *fake.args)
    return dataclasses.replace(op, semantics=dataclasses.replace(op.semantics, fake=edited))


@contextlib.contextmanager
def _in_its_wheel(defect: LiveDefect) -> Iterator[tuple[Examiner, Op]]:
    with Examiner(load_target(defect.target)) as examiner:
        yield examiner, all_ops()[defect.op]


def hunt(defect: Defect | LiveDefect, budget: Budget) -> Attempt:
    """Run the ordinary search, with no corpus, until it reports the defect or time is up."""
    seconds = 0.0
    words = defect.words if isinstance(defect, LiveDefect) else ""
    with (
        _in_its_wheel(defect) if isinstance(defect, LiveDefect) else planted(defect) as (
            examiner,
            op,
        )
    ):
        campaign = Campaign(Bench(examiner, {op.name: op}, KnownDefects()), budget)
        with contextlib.closing(campaign.run()) as events:
            for event in events:
                seconds = event.seconds
                if isinstance(event, Found):
                    symptom = event.finding.signature.symptom
                    is_alike = (symptom.path, symptom.kind) == (defect.path, defect.kind)
                    if is_alike and words in event.finding.problem.detail:
                        return Attempt(defect, seconds, event.finding)
    return Attempt(defect, seconds, None)
