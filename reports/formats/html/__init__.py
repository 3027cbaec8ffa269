"""A run as one page that works offline. It builds itself from JSON, and only ever sets text."""

import base64
import hashlib
import json
from collections.abc import Callable, Sequence
from importlib import resources
from pathlib import Path

import msgspec

from opwitness.model.dtypes import DTYPES
from opwitness.model.priority import LEVELS
from opwitness.model.run import Entry, Fixed, Run, StillOpen
from opwitness.model.support import LAYOUTS
from opwitness.model.tally import Support
from opwitness.reports import contracts, words
from opwitness.reports.evidence import Evidence
from opwitness.reports.formats import support_matrix
from opwitness.reports.formats.run_files import RunFiles
from opwitness.reports.formats.sharing import Redactor
from opwitness.reports.outcome import outcome_sentence

# Each is joined in this order, and may use what those before it define.
_STYLES = ("page", "findings", "matrix")
_SCRIPTS = ("elements", "address", "evidence", "finding", "list", "matrix", "charts", "page")


def write(run: Run, files: RunFiles) -> str:
    redactor = files.redactor(run)
    # Repros share most of their lines, so the page holds each distinct line once, by its number.
    lines: dict[str, int] = {}
    sections = []
    for title, groups in words.sections(run.findings):
        shown = [[_finding(each, files, redactor, lines) for each in group] for group in groups]
        sections.append({"title": title, "groups": shown})
    earlier: dict[str, Sequence[Fixed]] = {
        "still open": run.still_open,
        words.NOW_ALLOWED: run.allowed,
        "fixed": run.fixed,
    }
    data = {
        "target": words.printable(run.target_on_device),
        "date": words.run_date(run),
        "verdict": outcome_sentence(run),
        "tone": "failed" if run.is_blocked else "passed" if run.has_passed else "unsure",
        "changes": words.changes(run),
        "summary": f"{words.run_verdict(run)} {words.run_summary(run)}",
        "comparison": run.comparison and words.comparison_line(run.comparison),
        "states": [*words.STATES, *earlier],
        "earlierStates": list(earlier),
        "priorities": LEVELS,
        "seconds": run.seconds,
        "sections": sections,
        "earlier": [
            _earlier(each, state, redactor) for state in earlier for each in earlier[state]
        ],
        "nights": run.nights,
        "matrix": _matrix(run),
        "reached": words.reach(run),
        "learned": words.learned_lines(run),
        "contracts": contracts.summaries(run),
        "offerHeading": contracts.OFFER_HEADING,
        "missed": words.missed_lines(run),
        "lines": list(lines),
    }
    folder = resources.files(__name__)
    page = (folder / "report.html").read_text("utf-8")
    style = "\n".join((folder / "styles" / f"{name}.css").read_text("utf-8") for name in _STYLES)
    scripts = ((folder / "scripts" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS)
    script = "\n".join(['"use strict";', *scripts])
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    shared = _map_texts(msgspec.to_builtins(data), redactor.without_paths)
    payload = json.dumps(shared, separators=(",", ":")).replace("<", "\\u003c")
    # The data goes in last, so that nothing in it is taken for a placeholder.
    for name, text in (("DIGEST", digest), ("STYLE", style), ("SCRIPT", script), ("DATA", payload)):
        page = page.replace(f"@{name}@", text, 1)
    return page


def _map_texts(value: object, change: Callable[[str], str]) -> object:
    if isinstance(value, dict):
        return {_map_texts(key, change): _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _finding(
    entry: Entry, files: RunFiles, redactor: Redactor, lines: dict[str, int]
) -> dict[str, object]:
    texts = {}
    worst_case = entry.worst and entry.worst.case
    for name in (entry.issue, entry.repro, entry.repro_c, entry.test, entry.case, worst_case):
        if name and (text := files.read(name)):
            told = entry.worst if entry.worst and name == worst_case else entry
            shared = redactor.file(text, told.detail).split("\n")
            label = "bug report" if name == entry.issue else Path(name).name
            texts[label] = [lines.setdefault(line, len(lines)) for line in shared]
    entry = redactor.entry(entry)
    try:
        evidence = msgspec.json.decode(files.read(entry.evidence) or "", type=Evidence)
    except msgspec.DecodeError:
        evidence = None
    for view in evidence.paths if evidence else ():
        view.message = redactor.message(view.message)
    fields = ("id", "op", "path", "kind", "detail", "trigger")
    return {name: words.printable(getattr(entry, name)) for name in fields} | {
        "title": words.quoted_title(entry),
        "state": words.state(entry),
        "flaky": words.flakiness(entry),
        "code": "target" if entry.under_test else "reference" if entry.in_reference else "pytorch",
        "blocking": entry.blocking,
        "priority": entry.priority,
        "reason": words.printable(entry.priority_reason),
        "diagnosis": [words.printable(each) for each in entry.diagnosis],
        "witness": _printable_lines(entry.witness),
        "worst": entry.worst
        and {
            "heading": words.worst_heading(entry),
            "detail": words.printable(entry.worst.detail),
            "witness": _printable_lines(entry.worst.witness),
        },
        "offer": "\n".join(contracts.offer_lines(entry)),
        "log": _printable_lines(entry.log),
        "seconds": entry.seconds,
        "firstSeen": entry.first_seen,
        "formerIds": entry.former_ids,
        "evidence": evidence,
        "files": texts,
    }


def _printable_lines(text: str) -> str:
    return "\n".join(map(words.printable, text.splitlines()))


def _earlier(defect: Fixed, state: str, redactor: Redactor) -> dict[str, object]:
    shown: dict[str, object] = {"title": words.quoted_title(defect), "state": state}
    if isinstance(defect, StillOpen):
        reason = words.printable(redactor.message(defect.reason))
        shown |= {"reason": reason, "blocking": defect.blocking}
    return shown | {k: words.printable(getattr(defect, k)) for k in ("id", "op", "path", "kind")}


def _matrix(run: Run) -> dict[str, object]:
    """The matrix without its untried cells. Ops that need a look come first."""

    def urgency(op: str) -> tuple[bool, ...]:
        states = {cell.state for cell in rows[op].values()}
        return "wrong" not in states, "flagged" not in states, op in compared

    rows, compared = support_matrix.matrix(run), {op for op, t in run.ops.items() if t.compared}
    return {
        "about": support_matrix.ABOUT,
        "meanings": support_matrix.MEANINGS,
        "dtypes": list(DTYPES),
        "layouts": LAYOUTS,
        "rows": [
            {"op": words.printable(op), "compared": op in compared, "cells": _cells(rows[op])}
            for op in sorted(rows, key=urgency)
        ],
    }


def _cells(row: dict[str, support_matrix.Cell]) -> dict[str, object]:
    return {
        key: (state, counts.works, counts.wrong, counts.refused, ids)
        if ids or counts != Support()
        else (state,)
        for key, (state, counts, ids) in row.items()
        if state != "untried"
    }
