"""Phrases that every kind of report shares."""

import datetime
import json
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from opwitness.errors import printable as printable
from opwitness.model.case import Alias, Case
from opwitness.model.case_file import encode_plan
from opwitness.model.expectation import Expectation, describe_hardware
from opwitness.model.gate_result import CaseResult
from opwitness.model.run import Comparison, Entry, Fixed, Run, StillOpen
from opwitness.model.schema import Schema
from opwitness.model.tally import Tally
from opwitness.model.tensor import Tensor, dense_strides
from opwitness.model.values import runs

STATES = ("new", "regressed", "seen before", "known")
NOW_UNSUPPORTED = "now unsupported: the target does not run its witness"
NOW_ALLOWED = "allowed by a contract"

_MOST_VALUE_CHARACTERS = 100
_NEW = "New in the code under test"
_SEEN = "Seen before in the code under test"
_REFERENCE = "In your reference (these do not block)"
_PYTORCHS = "In PyTorch itself (these do not block)"
# The wording of a title, by path and by kind. `title` has a default for one that is not listed.
_SUBJECTS = {
    "kernel": "The {} kernel",
    "eager": "Eager {}",
    "reference": "The reference for {}",
    "fake": "Fake {}",
    "decomposition": "The decomposition of {}",
}
_PREDICATES = {
    "memory": "touches memory that is not its own",
    "race": "has a data race",
    "value": "gives a wrong value",
    "unwritten": "leaves part of an output unwritten",
    "stateful": "depends on the calls before it",
    "mutates-input": "changes an input",
    "reuses-output": "returns memory that its next call overwrites",
    "crash": "crashes",
    "hang": "hangs",
    "dtype": "gives the wrong dtype",
    "shape": "gives the wrong shape",
    "stride": "gives the wrong layout",
    "accepts-invalid": "accepts an illegal call",
    # Not "a legal call": a fake kernel must also take an illegal one that eager answers.
    "rejects-valid": "wrongly refuses a call",
}


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_witness(schema: Schema, case: Case) -> str:
    """A line for each argument that is not at its default."""
    lines = []
    for number, args in enumerate(case.calls, 1):
        indent = "  " if len(case.calls) > 1 else ""
        lines += [f"call {number}:"] if indent else []
        given = schema.without_defaults(args)
        lines += [f"{indent}{name} = {_describe(value)}" for name, value in given.items()]
    if plan := encode_plan(case.plan):
        lines.append(f"plan = {json.dumps(plan)}")
    return "\n".join(lines)


def _describe(value: object) -> str:
    if isinstance(value, tuple):
        return f"[{', '.join(map(_describe, value))}]"
    if isinstance(value, Alias):
        return value.name
    if not isinstance(value, Tensor):
        return printable(str(value))
    spec = value.spec
    patterns = ((", ".join(map(str, pattern)), times) for pattern, times in runs(value))
    values = ", ".join(text if times == 1 else f"({text}) x {times}" for text, times in patterns)
    if len(values) > _MOST_VALUE_CHARACTERS:
        values = values[:_MOST_VALUE_CHARACTERS].rpartition(", ")[0] + ", ..."
    strides = f" strides {list(spec.strides)}" if spec.strides != dense_strides(spec.shape) else ""
    offset = f" offset {spec.offset}" if spec.offset else ""
    return f"{spec.dtype}{list(spec.shape)}{strides}{offset} {{{values}}}"


def grouped(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Findings with one cause together, the most urgent first."""
    groups: dict[object, list[Entry]] = {}
    for entry in sorted(entries, key=lambda entry: entry.rank):
        key = entry.group or entry.id, entry.under_test, entry.in_reference
        groups.setdefault(key, []).append(entry)
    return list(groups.values())


def sections(entries: Iterable[Entry]) -> list[tuple[str, list[list[Entry]]]]:
    """The groups under their headings. A group's most urgent finding decides its heading."""
    found: dict[str, list[list[Entry]]] = {_NEW: [], _SEEN: [], _REFERENCE: [], _PYTORCHS: []}
    for group in grouped(entries):
        if group[0].under_test:
            found[_NEW if group[0].is_news else _SEEN].append(group)
        else:
            found[_REFERENCE if group[0].in_reference else _PYTORCHS].append(group)
    return [(heading, groups) for heading, groups in found.items() if groups]


def title(entry: Entry | Fixed) -> str:
    """What is wrong, and when, in one sentence of plain text."""
    return quoted_title(entry).replace("`", "")


def quoted_title(entry: Entry | Fixed) -> str:
    """The title with its names in backticks, for a format that sets them as code."""
    culprit = entry.culprit if isinstance(entry, Entry) else entry.path
    who = _SUBJECTS.get(culprit, "{}").format(f"`{entry.op}`")
    what = _PREDICATES.get(entry.kind, f"has a defect of the kind {entry.kind}")
    needs = entry.trigger.removeprefix("needs ")
    when = f", given {needs}" if needs != entry.trigger else ""
    return printable(f"{who} {what}{when}.")


def state(entry: Entry) -> str:
    """One of `STATES`: what the corpus and earlier runs together say of a finding."""
    if entry.is_news:
        return "regressed" if entry.history == "regressed" else "new"
    return "seen before" if entry.status == "new" else "known"


def marks(entry: Entry) -> str:
    """A finding's state, and whether it is flaky."""
    return ", ".join(filter(None, (state(entry), flakiness(entry))))


def worst_heading(entry: Entry) -> str:
    """What sets a finding's worst case apart: its error, or else the inputs that show it."""
    own, worst = entry.error, entry.worst and entry.worst.error
    errs_more = own and worst and worst.share > own.share
    return "At its worst" if errs_more else "On a more ordinary call"


def flakiness(entry: Entry) -> str:
    if not entry.flaky:
        return ""
    return f"flaky ({entry.rate:.0%} of runs)" if entry.rate else "flaky (seen once)"


def history_line(defect: Fixed) -> str:
    """A defect of an earlier run, which is now fixed, allowed or still open."""
    line = f"{defect.path} {defect.kind} in {defect.op} ({defect.id}): {defect.trigger}"
    return printable(f"{line}; {defect.reason}" if isinstance(defect, StillOpen) else line)


def comparison_line(comparison: Comparison) -> str:
    states = ("new", "fixed", "unchanged")
    counts = ", ".join(f"{len(getattr(comparison, state))} {state}" for state in states)
    counts += f", {len(comparison.allowed)} {NOW_ALLOWED}" if comparison.allowed else ""
    caveat = " That is a run on another target." if comparison.is_of_another_target else ""
    return printable(f"Against {comparison.baseline}: {counts}.{caveat}")


def not_replayed(cause: str) -> str:
    first_line = cause.strip().partition("\n")[0]
    return f"its witness was not replayed, because {first_line}"


def changes(run: Run) -> dict[str, int]:
    """How many findings in the code under test have each state, and the fixed and open defects."""
    states = Counter(state(entry) for entry in run.findings if entry.under_test)
    usual = {"new": states["new"], "regressed": states["regressed"], "fixed": len(run.fixed)}
    others = {**states, NOW_ALLOWED: len(run.allowed), "still open": len(run.still_open)}
    return usual | {name: count for name, count in others.items() if count}


def run_date(run: Run) -> str:
    """When the run started, as in "2026-12-29 11:23 UTC"; empty if it did not record that."""
    try:
        started = datetime.datetime.fromisoformat(run.started).astimezone(datetime.UTC)
    except (ValueError, OverflowError):
        return ""
    return f"{started:%Y-%m-%d %H:%M} UTC"


def describe_result(result: CaseResult) -> list[str]:
    """Why a case has its status."""
    lines, problems = [result.error] if result.error else [], result.failures or result.tolerated
    lines += [f"{p.symptom.path} {p.symptom.kind}: {p.detail}" for p in problems]
    lines += (
        [f"{result.priority.level} priority: {result.priority.reason}"] if result.priority else []
    )
    lines += ["it is flaky: the case does not fail on every run"] if result.is_flaky else []
    lines += [f"the recorded {_record(entry)} {change}" for entry, change in result.unlike]
    lines += [f"the record of this {_record(e)} expired on {e.expires}" for e in result.expired]
    lines += [f"this {_record(e)} is recorded only for {_reach(e)}" for e in result.elsewhere]
    lines += [f"the recorded {_record(e)} is fixed" for e in result.fixed]
    if result.skipped:
        dropped = "the target once ran it, but now " if result.is_dropped else ""
        lines.append(dropped + result.skipped)
    lines += [result.remark] if result.remark else []
    lines += [f"known {_record(e)}" for e in result.excuses]
    return [printable(line) for line in lines]


def verdict_of(result: CaseResult) -> tuple[str, str]:
    """Passed, failed, unsupported or not-judged, with the reason. A known defect is a failure."""
    if result.failures or result.tolerated or result.error or result.has_known_defect:
        return "not-judged" if result.error else "failed", "; ".join(describe_result(result))
    return result.conclusion


def checker_sentence(checker: str) -> str:
    return f"Memory checker: {checker}."


def _record(entry: Expectation) -> str:
    remarks = "; ".join(filter(None, (entry.reason, entry.link)))
    return f"{entry.path} {entry.kind} defect" + (f" ({remarks})" if remarks else "")


def _reach(entry: Expectation) -> str:
    limits = [f"{package}{wanted}" for package, wanted in entry.versions.items()]
    limits += [" or ".join(entry.cpu)] if entry.cpu else []
    limits += [" or ".join(entry.arch)] if entry.arch else []
    return f"the target {entry.target!r}" + (f" with {' and '.join(limits)}" if limits else "")


def gate_counts(results: Sequence[CaseResult]) -> str:
    counts = Counter(result.status for result in results)
    names = {"known": "with known defects", "tolerated": "with new defects below --fail-on"}
    summary = ", ".join(f"{count} {names.get(status, status)}" for status, count in counts.items())
    return f"{plural(len(results), 'case')}: {summary or 'nothing to run'}."


def caveats(run: Run) -> str:
    """Sentences on what the run left undone, each after a space."""
    text = "" if run.complete else " The run was interrupted."
    if run.shard != (1, 1):
        text += " This is shard {} of {}.".format(*run.shard)
    if run.missing_shards:
        missing = ", ".join(f"{number}/{count}" for number, count in run.missing_shards)
        text += f" This is only part of the run: it lacks the shards {missing}."
    if run.unexamined:
        text += f" The run ended with {plural(run.unexamined, 'more symptom')} to examine."
    tallies = run.ops.values()
    if unjudged := sum(sum(tally.unjudged.values()) for tally in tallies):
        text += f" In {plural(unjudged, 'compared case')}, no wrong value could have been caught."
    text += _derivatives(tallies) + _interpreted(tallies)
    text += _fallbacks(tallies) + _not_uploaded(tallies)
    if unconfirmed := sum(tally.unconfirmed for tally in tallies):
        text += f" {plural(unconfirmed, 'failure')} did not repeat in a fresh process."
    if spared := sum(tally.spared_eager for tally in tallies):
        text += f" Eager was spared {plural(spared, 'structure')} that it is known to crash on."
    if lost := sum(tally.lost_chunks for tally in tallies):
        text += f" {plural(lost, 'chunk')} of cases could not run, as each try killed its job."
    for reason in dict.fromkeys(run.left_out.values()):
        ops = ", ".join(op for op, why in run.left_out.items() if why == reason)
        text += printable(f" Not fuzzed, since {reason}: {ops}.")
    return text


def _derivatives(tallies: Collection[Tally]) -> str:
    reasons = sum((Counter(tally.unjudged_derivatives) for tally in tallies), Counter[str]())
    judged = sum(tally.derivatives for tally in tallies)
    if not (judged or reasons):
        return ""
    left = "; ".join(f"{count:,} as {reason}" for reason, count in reasons.most_common())
    return f" Derivatives were judged in {plural(judged, 'case')}{left and f', and not in {left}'}."


def _interpreted(tallies: Collection[Tally]) -> str:
    if not (cases := sum(tally.interpreted for tally in tallies)):
        return ""
    obstacles = sum((Counter(tally.uninterpreted) for tally in tallies), Counter[str]())
    left = "; ".join(f"{obstacle} in {count:,}" for obstacle, count in obstacles.most_common())
    ran = f" Triton was interpreted in {plural(cases, 'case')}."
    if exact := sum(tally.without_tf32 for tally in tallies):
        ran += f" In {exact:,}, `tl.dot` was judged without the rounding to tf32 that it asks for."
    return ran + (printable(f" The interpreter could not run {left}.") if left else "")


def _fallbacks(tallies: Collection[Tally]) -> str:
    ops_by_way: dict[str, list[str]] = {}
    for op, _, way in sorted({k.partition(" ") for tally in tallies for k in tally.fallbacks}):
        ops_by_way.setdefault(way, []).append(op)
    ways = "; ".join(f"{some_of(ops, 4)} {way}" for way, ops in ops_by_way.items())
    count = plural(sum(bool(tally.fallbacks) for tally in tallies), "op")
    return printable(f" The device used a fallback to the CPU in {count}: {ways}.") if ways else ""


def _not_uploaded(tallies: Collection[Tally]) -> str:
    inputs = sum((Counter(tally.not_uploaded) for tally in tallies), Counter[str]())
    left = "; ".join(f"{what} ({plural(count, 'case')})" for what, count in inputs.most_common(6))
    return printable(f" The device could not be given {left}.") if left else ""


def some_of(names: Sequence[str], most: int = 12) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def setting_line(run: Run) -> str:
    versions = (f"{name} {version}" for name, version in run.versions.items())
    hardware = describe_hardware(run.arch or run.cpu, run.device, run.device_model)
    return printable(", ".join(filter(None, (*versions, hardware))))


def cases_and_structures(tallies: Collection[Tally]) -> str:
    cases, structures = sum(t.cases for t in tallies), sum(t.structures for t in tallies)
    return f"{plural(cases, 'case')} of {plural(structures, 'structure')}"


def run_summary(run: Run) -> str:
    cases = cases_and_structures(run.ops.values())
    checker = f" {checker_sentence(run.checker)}" if run.checker else ""
    how = f"{cases} in {run.seconds:.1f} s with seed {run.seed} ({setting_line(run)})."
    return how + checker + caveats(run)


def run_verdict(run: Run) -> str:
    """The findings, and whatever else is wrong with the code under test."""
    sentences = []
    if run.declined:
        sentences.append(f"Blocking: the target ran no legal call of {', '.join(run.declined)}.")
    if blocking := sum(each.blocking for each in run.still_open):
        sentences.append(f"Blocking: {plural(blocking, 'earlier defect')} still open.")
    for op, tally in run.ops.items():
        for path, size in tally.leaked.items():
            sentences.append(f"The {path} path leaked {size >> 20:,} MiB of memory in {op}.")
    has_only_those = sentences and not run.findings
    return printable(" ".join(sentences if has_only_those else [verdict(run.findings), *sentences]))


def verdict(entries: list[Entry]) -> str:
    if not entries:
        return "No findings."
    blocking = sum(entry.blocking for entry in entries)
    defects = plural(len(grouped(entries)), "distinct defect")
    return f"{plural(len(entries), 'finding')} ({defects}); {blocking or 'none'} blocking."


def reach(run: Run) -> str:
    """The lines of C that the search reached, and its share of the pairings."""
    sentences = []
    if every := sum(each.lines for each in run.lines.values()):
        reached = every - sum(len(each.missed) for each in run.lines.values())
        sentences.append(f"The search reached {reached:,} of {plural(every, 'line')} of C.")
    if offered := sum(tally.pairings.offered for tally in run.ops.values()):
        tried = sum(tally.pairings.tried for tally in run.ops.values())
        pairings = f"{plural(offered, 'pairing')} of sizes, broadcasts and layouts"
        sentences.append(f"Compared cases covered {tried * 100 // offered}% of {pairings}.")
    return " ".join(sentences)


def learned_lines(run: Run) -> list[str]:
    return [
        printable(line)
        for op, sentences in run.learned.items()
        for line in (f"Learned for {op}:", *(f"  {each}" for each in sentences))
    ]


def missed_lines(run: Run) -> list[str]:
    return [
        printable(f"{name}:{number}  {text}")
        for name, coverage in run.lines.items()
        for number, text in coverage.missed.items()
    ]
