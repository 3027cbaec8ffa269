"""Compares a run with a baseline."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from opwitness.model.run import Comparison, Entry, Fixed, Run, StillOpen
from opwitness.model.target_names import is_same_target
from opwitness.reports.store.merge import Index
from opwitness.reports.words import NOW_ALLOWED, NOW_UNSUPPORTED

# Gives by id why each finding is not fixed, or `None` for one whose witness now passes.
Replay = Callable[[Sequence[Entry]], Mapping[str, str | None]]


def compare_runs(baseline: Run, run: Run, replay: Replay) -> Run:
    """`run`, with its findings marked as new or not, and the baseline's others as fixed or open."""
    pairs = _same_defects(baseline.findings, run.findings)
    before, after = {old for old, _ in pairs}, {new for _, new in pairs}
    marked = [replace(e, history=_history(e, e.id in after)) for e in run.findings]
    lacking = [each for each in baseline.findings if each.id not in before]
    # History has replayed these during the run, or has said why it could not.
    left_open = {each.id for each in run.still_open}
    settled = left_open | {each.id for each in (*run.fixed, *run.allowed)}
    reasons = {
        **{each.id: NOW_ALLOWED for each in run.allowed},
        **replay([each for each in lacking if each.id not in settled]),
    }
    fixed, allowed, still_open = [], [], list(run.still_open)
    for each in lacking:
        about = each.id, each.op, each.path, each.kind, each.trigger
        if (reason := reasons.get(each.id)) == NOW_ALLOWED:
            allowed.append(Fixed(*about))
        elif reason:
            blocks = each.blocking and reason != NOW_UNSUPPORTED  # As it would in history.
            still_open.append(StillOpen(*about, reason, blocks, tuple(sorted(each.cells))))
        elif each.id not in left_open:
            fixed.append(Fixed(*about))
    versions = ", ".join(f"{name} {version}" for name, version in baseline.versions.items())
    comparison = Comparison(
        f"{baseline.subject} ({versions})",
        fixed=[each.id for each in fixed],
        new=[each.id for each in marked if each.id not in after],
        unchanged=[each.id for each in marked if each.id in after],
        is_of_another_target=baseline.arch != run.arch
        or not is_same_target(baseline.target_on_device, run.target_on_device, Path("run.json")),
        allowed=[each.id for each in allowed],
    )
    findings = sorted(marked, key=lambda entry: entry.rank)
    return replace(
        run,
        findings=findings,
        fixed=fixed,
        allowed=allowed,
        still_open=still_open,
        comparison=comparison,
    )


def _history(entry: Entry, is_in_baseline: bool) -> str:
    return "known" if is_in_baseline else "regressed" if entry.history == "regressed" else "new"


def _same_defects(old: list[Entry], new: list[Entry]) -> set[tuple[str, str]]:
    """The ids of earlier and later findings that are one defect."""
    old_index, new_index = Index(old), Index(new)
    pairs = {(each.id, entry.id) for entry in new for each in old_index.absorbing(entry)}
    pairs |= {(entry.id, each.id) for entry in old for each in new_index.absorbing(entry)}
    # A run of the first release has ids that hash a line.
    by_words = {_apart_from_its_line(entry): entry.id for entry in old}
    pairs |= {(by_words[key], e.id) for e in new if (key := _apart_from_its_line(e)) in by_words}
    return pairs | {(former, entry.id) for entry in new for former in entry.former_ids}


def _apart_from_its_line(entry: Entry) -> object:
    symptom = entry.signature.symptom
    file = replace(symptom, function=None).stable_site
    return symptom.key, entry.output, entry.rule, entry.trigger, file
