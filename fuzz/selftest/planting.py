"""Plants a defect in a copy of our correct code, and searches for it."""

import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus.known import KnownDefects
from opwitness.fuzz.engine.campaign import Campaign
from opwitness.fuzz.engine.jobs import WorkerContext
from opwitness.fuzz.engine.scheduler import Budget
from opwitness.fuzz.generation.op import Op
from opwitness.fuzz.ops.executorch import references
from opwitness.fuzz.ops.registry import all_ops
from opwitness.fuzz.selftest.defects import Defect
from opwitness.fuzz.selftest.live import LiveDefect
from opwitness.kernels_c.build import BUNDLED
from opwitness.model.events import Found
from opwitness.model.finding import Finding
from opwitness.model.paths import path_of
from opwitness.oracles.loading.user_code import import_user_code
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.c import CExecutor
from opwitness.oracles.targets.registry import load_target
from opwitness.oracles.targets.target import Target
from opwitness.system.files import naming


@dataclasses.dataclass(frozen=True)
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
    with naming(path):
        path.write_text(text)


@contextlib.contextmanager
def planted(defect: Defect) -> Iterator[tuple[Runner, Op]]:
    """A runner and an op record whose code under test has the defect."""
    op = all_ops()[defect.op]
    is_kernel = not path_of(defect).is_pytorch
    home = BUNDLED if is_kernel else Path(references.__file__).parent
    with tempfile.TemporaryDirectory(prefix="opwitness-") as folder:
        for source in (home / defect.file, *home.glob("*.h")):
            shutil.copyfile(source, Path(folder, source.name))
        copy = Path(folder, defect.file)
        edit_file(copy, defect.edits)
        executor = CExecutor(copy, sanitized=defect.sanitized) if is_kernel else None
        with Runner(Target("bundled" if is_kernel else "torch", executor)) as runner:
            yield runner, op if is_kernel else _with_fake_from(copy, op)


def _with_fake_from(file: Path, op: Op) -> Op:
    stand_in = op.spec.stand_in
    assert stand_in and isinstance(stand_in.fake, partial)
    fake = stand_in.fake
    edited = partial(getattr(import_user_code(str(file)), fake.func.__name__), *fake.args)
    spec = dataclasses.replace(op.spec, stand_in=stand_in._replace(fake=edited))
    return dataclasses.replace(op, spec=spec)


@contextlib.contextmanager
def _in_its_wheel(defect: LiveDefect) -> Iterator[tuple[Runner, Op]]:
    with Runner(load_target(defect.target)) as runner:
        yield runner, all_ops()[defect.op]


def search_for_defect(defect: Defect | LiveDefect, budget: Budget) -> Attempt:
    """Run the ordinary search, with no corpus, until it reports the defect or time is up."""
    seconds = 0.0
    opened = _in_its_wheel(defect) if isinstance(defect, LiveDefect) else planted(defect)
    with opened as (runner, op):
        campaign = Campaign(WorkerContext(runner, {op.name: op}, KnownDefects()), budget)
        with contextlib.closing(campaign.run()) as events:
            for event in events:
                seconds = event.seconds
                if isinstance(event, Found) and _shows(event.finding, defect):
                    return Attempt(defect, seconds, event.finding)
    return Attempt(defect, seconds, None)


def _shows(finding: Finding, defect: Defect | LiveDefect) -> bool:
    symptom = finding.signature.symptom
    is_alike = (symptom.path, symptom.kind) == (defect.path, defect.kind)
    return is_alike and (isinstance(defect, Defect) or defect.matches(finding.signature))
