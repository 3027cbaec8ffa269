"""`issue.md`: one finding as a bug report, to paste into the tracker of the code at fault."""

import re
import textwrap

from opwitness.errors import listing
from opwitness.model.case import Case, tensors_in
from opwitness.model.finding import Finding
from opwitness.model.origin import LoweredOrigin
from opwitness.model.run import Entry
from opwitness.reports import words
from opwitness.reports.formats.markdown import fence_for
from opwitness.reports.formats.sharing import Redactor
from opwitness.reports.repro.brief import Brief, brief_repro
from opwitness.reports.repro.common import ReproContext, kind_shown

MOST_LINES = 60
_WIDTH, _WIDEST_TITLE = 100, 140
_MOST_LINES_OF_A_FACT = 3
_LINES_AROUND_CODE = 6  # The title, the fences, and a sentence and blank lines beside them.
# "output 0 has dtype int32; eager gives int64 (the call breaks the rule `a`)"
_COMPARISON = re.compile(r"(.*); (?:expected|([^;]*) gives) ([^;]*?)( \(the call breaks .*\))?")
_EXPECTED = {
    "memory": "The call touches only the memory of its own tensors, or is refused with an error",
    "race": "The result is the same in whatever order the kernel's programs run",
    "crash": "The call returns, or is refused with an error",
    "hang": "The call returns",
    "unwritten": "Every element of the output is written",
    "mutates-input": "The inputs stay as they were",
    "reuses-output": "A result stays as it is when the kernel is called again",
    "accepts-invalid": "The call is refused with an error",
    "rejects-valid": "The call is answered",
}
# A code span, which is kept, or a character that Markdown or a tracker would act on.
_MARKUP = re.compile(r"(`[\w .=,\[\]-]+`)|[\\`*<&~$@#|]|(?<=\])\(|(?<![^\W_])_|_(?![^\W_])|:(?=//)")
_NEEDED_VARIABLE = re.compile(r"\$\{(\w+)\?\}")
_BLOCK_START = re.compile(r"^( +\d*)([-+>=.)])(?=[ >=-]|$)|^( +)(>)")


def issue_text(
    finding: Finding, entry: Entry, context: ReproContext, redactor: Redactor, support: str | None
) -> str:
    """`support` is the path, in the project, of the folder with the headers of a C repro."""
    facts = [
        line
        for label, text in _facts(finding, entry, context)
        for line in _bullet(label, redactor.message(text))
    ]
    brief = brief_repro(finding, context, MOST_LINES - _LINES_AROUND_CODE - len(facts), support)
    lead = "Run this in the project's folder:" if brief and brief.needs_project else "To reproduce:"
    if brief and (names := list(dict.fromkeys(_NEEDED_VARIABLE.findall(brief.code)))):
        lead = f"Set {listing(names)} as your build defines them. {lead}"
    if brief is None:
        size = words.plural(finding.case.elements, "element")
        lead = f"The repro is too long to quote ({size} of input), so `repro.py` is attached:"
        brief = Brief("sh", "python repro.py", needs_project=False)
    code = redactor.without_paths(brief.code)
    fence = fence_for(code)
    title = _title(finding, entry, context, redactor)
    return "\n".join([f"# {title}", "", lead, fence + brief.language, code, fence, "", *facts, ""])


def _title(finding: Finding, entry: Entry, context: ReproContext, redactor: Redactor) -> str:
    """What is wrong and, if that fits a line, when."""
    whole = redactor.message(words.quoted_title(entry)).removesuffix(".")
    if isinstance(context.origin_of(finding), LoweredOrigin):  # Or it would seem to be ATen's.
        whole = f"{context.environment.target}: {whole}"
    elif context.device_of(finding):
        whole = f"{context.environment.device}: {whole}"
    short = whole if len(whole) <= _WIDTH else whole.partition(", given ")[0]
    return _text(textwrap.shorten(short, _WIDEST_TITLE))


def _facts(finding: Finding, entry: Entry, context: ReproContext) -> list[tuple[str, str]]:
    expected, got = _expected_and_got(finding)
    facts = [("Expected", expected), ("Got", got)]
    if finding.shrunk:
        facts.append(("Trigger", f"It {finding.trigger}"))
    if finding.diagnosis:
        facts.append(("Diagnosis", ". ".join(f"It {each}" for each in finding.diagnosis)))
    if worst := finding.worst:
        facts.append((words.worst_heading(entry), f"{worst.detail} (with {_inputs(worst.case)})"))
    if finding.rate < 1:
        how_often = f"in {finding.rate:.0%} of runs" if finding.rate else "only once"
        facts.append(("Flaky", f"It showed {how_often}"))
    platform = context.environment
    versions = ", ".join(f"{k} {v}" for k, v in platform.versions.items() if k != "opwitness")
    return [*facts, ("Versions", f"{versions}, on {context.hardware_of(finding)}")]


def _expected_and_got(finding: Finding) -> tuple[str, str]:
    detail, assertion = finding.problem.detail, finding.problem.assertion
    kind = kind_shown(finding)
    is_compared = kind.is_metadata or kind.has_error_size
    if is_compared and (found := _COMPARISON.fullmatch(detail)):
        got, source, expected, remark = found.groups()
        margin = f" (to within {assertion.tolerance:.2g})" if assertion.tolerance else ""
        return expected + margin + (f", as {source} gives" if source else ""), got + (remark or "")
    return _EXPECTED.get(kind.name, "The same as eager PyTorch gives"), detail


def _inputs(case: Case) -> str:
    given = tensors_in(case.calls[-1])
    return ", ".join(f"{label} as {each.dtype}{list(each.shape)}" for label, each in given)


def _bullet(label: str, text: str) -> list[str]:
    sentence = _text(words.printable(text[: 4 * _WIDTH])).rstrip(".")
    lines = textwrap.wrap(
        f"- **{label}:** {sentence}.",
        _WIDTH,
        subsequent_indent="  ",
        break_on_hyphens=False,
        max_lines=_MOST_LINES_OF_A_FACT,
        placeholder=" ...",
    )
    # A line must not begin a list, a quotation or a heading of its own.
    return [_BLOCK_START.sub(lambda m: f"{m[1] or m[3]}\\{m[2] or m[4]}", line) for line in lines]


def _text(text: str) -> str:
    return _MARKUP.sub(lambda found: found[1] or f"\\{found[0]}", text)
