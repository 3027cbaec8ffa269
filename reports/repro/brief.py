"""A finding's repro in the few lines that a bug report has room for."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from opwitness.model.finding import Finding
from opwitness.model.origin import ExtensionOrigin, Origin
from opwitness.reports.repro import extension, rendering
from opwitness.reports.repro.building import Build
from opwitness.reports.repro.common import ReproContext, kind_shown
from opwitness.reports.repro.line_wrapping import (
    with_statements_joined,
    wrapped_command,
    wrapped_source,
)
from opwitness.reports.repro.native import native_program
from opwitness.reports.repro.project import SUPPORT, Word
from opwitness.reports.repro.python import brief_script, landmark_of

WIDTHS = (100, 120, 150)  # Each is tried in turn.
_MOST_CHARACTERS = 50_000  # No wrapping or packing would make a longer program fit.


class Brief(NamedTuple):
    language: str
    code: str
    needs_project: bool  # It is run in the folder that holds the user's files.


def brief_repro(
    finding: Finding, context: ReproContext, most_lines: int, support: str | None
) -> Brief | None:
    """`None` if no short repro shows the defect. `support` is that folder's path in the project."""
    context = context.for_finding(finding)
    origin, forms = context.origin_of(finding), _python(finding, context)
    if built := extension.extension_of(finding, context, is_brief=True):
        forms = _under_asan(finding, context, built, support, forms)
    elif origin and origin.SOURCE:
        forms = _shell(finding, context, origin, support)
    for form in forms:
        for code in (form.code, re.sub(r"\n\n+", "\n", form.code)):
            lines = code.splitlines()
            if len(lines) <= most_lines and max(map(len, lines)) <= WIDTHS[-1]:
                return form._replace(code=code)
    return None


def _python(finding: Finding, context: ReproContext) -> Iterator[Brief]:
    needs_project = landmark_of(finding, context) is not None
    for packs in (False, True):
        script = brief_script(finding, context, packs=packs)
        if not script or len(script) > _MOST_CHARACTERS:
            return
        tidy = re.sub(r"\n{3,}", "\n\n", script.strip())
        for width in WIDTHS:
            yield Brief("python", wrapped_source(tidy, width), needs_project)


def _building(build: Build, *first: str) -> list[str]:
    """The shell's words that run `first` and then the build, and give 125 if that fails."""
    commands = [*([each] for each in first), *build.shared_commands()]
    start, *rest = [word for each in commands for word in ("&&", *each)][1:]
    return [f"{{ ({start}", *rest, ") || (exit 125); }"]


def _finding_headers(build: Build, support: str | None) -> str:
    usual = Word("", "PWD", f"/{support or SUPPORT}").for_shell
    return f"SUPPORT=${{OPWITNESS_SUPPORT:-{usual}}}" if build.needs_headers else ""


def _under_asan(
    finding: Finding,
    context: ReproContext,
    built: ExtensionOrigin,
    support: str | None,
    scripts: Iterator[Brief],
) -> Iterator[Brief]:
    build = Build.of(built, finding.case.op, context.project)
    building = [*_building(build, 'cd "$BUILD"'), "&&"] if build.commands else []
    words = [*building, *extension.run_words(finding, built)]
    for script, width in zip(scripts, itertools.cycle(WIDTHS)):
        variables = {
            "build": build,
            "support": _finding_headers(build, support),
            "source": script.code,
            "commands": wrapped_command(words, width),
        }
        yield Brief("sh", rendering.render("brief/extension.sh.j2", variables).strip(), True)


def _shell(
    finding: Finding, context: ReproContext, origin: Origin, support: str | None
) -> Iterator[Brief]:
    source, asserts = native_program(finding, origin, origin.BRIEF_TEMPLATE or origin.TEMPLATE)
    if not asserts or len(source) > _MOST_CHARACTERS:
        return
    build = Build.of(origin, finding.case.op, context.project)
    # A program that takes an argument puts each tensor's end at a guard page, and not its start.
    runs_twice = origin.BRIEF_TEMPLATE and kind_shown(finding).kills_process
    run = "&& ./repro && ./repro at-end" if runs_twice else f"&& {build.run}"
    words = [*_building(build), run]
    sources = [(source, width) for width in WIDTHS]
    sources.append((with_statements_joined(source, WIDTHS[-1]), WIDTHS[-1]))
    for text, width in sources:
        variables = {
            "build": build,
            "file": origin.SOURCE,
            "support": _finding_headers(build, support),
            "source": wrapped_source(text, width),
            "commands": wrapped_command(words, width),
        }
        code = rendering.render("brief/shell.sh.j2", variables).strip()
        yield Brief("sh", code, bool(build.landmark or build.needs_headers))
