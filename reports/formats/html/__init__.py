"""A run as one page that works offline. It builds itself from JSON, and only ever sets text."""

import base64
import hashlib
import json
from collections.abc import Callable
from importlib import resources
from pathlib import Path

import msgspec

from opwitness.model.run import Entry, Run
from opwitness.model.tally import Support, Tally
from opwitness.reports import words
from opwitness.reports.evidence import Evidence
from opwitness.reports.formats.run_files import RunFiles
from opwitness.reports.formats.sharing import Redactor


def write(run: Run, files: RunFiles) -> str:
    redactor = files.redactor(run)
    # Repros share most of their lines, so the page holds each distinct line once, by its number.
    lines: dict[str, int] = {}
    sections = []
    for title, groups in words.sections(run.findings):
        shown = [[_finding(each, files, redactor, lines) for each in group] for group in groups]
        sections.append({"title": title, "groups": shown})
    data = {
        "target": words.printable(run.target),
        "verdict": words.run_verdict(run),
        "summary": words.run_summary(run),
        "comparison": run.comparison and words.comparison_line(run.comparison),
        "setting": words.setting_line(run),
        "seconds": run.seconds,
        "sections": sections,
        "fixed": list(map(words.history_line, run.fixed)),
        "open": list(map(words.history_line, run.still_open)),
        "nights": run.nights,
        "support": {words.printable(op): _support(tally) for op, tally in run.ops.items()},
        "reached": words.reach(run),
        "missed": words.missed_lines(run),
        "lines": list(lines),
    }
    folder = resources.files(__name__)
    page, style, script = ((folder / f"report.{ext}").read_text() for ext in ("html", "css", "js"))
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
    for name in (entry.repro, entry.repro_c, entry.test, entry.case):
        if name and (text := files.read(name)):
            shared = redactor.file(text, entry.detail).split("\n")
            texts[Path(name).name] = [lines.setdefault(line, len(lines)) for line in shared]
    entry = redactor.entry(entry)
    try:
        evidence = msgspec.json.decode(files.read(entry.evidence) or "", type=Evidence)
    except msgspec.DecodeError:
        evidence = None
    for view in evidence.paths if evidence else ():
        view.message = redactor.message(view.message)
    fields = ("id", "op", "path", "kind", "detail", "trigger")
    return {name: words.printable(getattr(entry, name)) for name in fields} | {
        "title": words.title(entry),
        "marks": words.marks(entry),
        "blocking": entry.blocking,
        "diagnosis": [words.printable(each) for each in entry.diagnosis],
        "witness": "\n".join(map(words.printable, entry.witness.splitlines())),
        "log": "\n".join(map(words.printable, entry.log.splitlines())),
        "seconds": entry.seconds,
        "firstSeen": entry.first_seen,
        "evidence": evidence,
        "files": texts,
    }


def _support(tally: Tally) -> dict[str, object]:
    by: dict[str, dict[str, Support]] = {"dtype": {}, "layout": {}}
    for key, support in tally.support.items():
        for cells, name in zip(by.values(), key.split(" ", 1), strict=False):
            cells[name] = cells.get(name, Support()) + support
    return {"compared": tally.compared, **by}
