"""Renders the templates of repros.

A line that starts with `%` is a Jinja statement, so the other lines read as the program does.
Jinja drops the blank lines after a statement; `{{ "" }}` makes one there.

Each language has a `program` template, and an `assertions` template with a macro for each kind.
"""

import math
import posixpath
import textwrap
from collections.abc import Collection, Mapping
from functools import cache
from typing import Any

import jinja2

from opwitness.model.case import output_name, planning_args, tensors_in, written_labels
from opwitness.model.finding import Finding
from opwitness.model.origin import Origin
from opwitness.model.outcome import FILL
from opwitness.reports.repro import project
from opwitness.reports.repro.common import kind_shown

Variables = dict[str, Any]
OTHER = "other"  # The assertion macro for a kind that has none under its own name.
_HANG_SECONDS = 5  # How long a repro waits for a call.


def _scope(statements: str, is_needed: bool) -> str:
    """Put the statements of a C function in a block of their own."""
    return f"  {{\n{textwrap.indent(statements, '  ')}  }}\n" if is_needed else statements


_JINJA = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    undefined=jinja2.StrictUndefined,
    line_statement_prefix="%",
    trim_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
    # A macro's text ends its last line, and so does the line that holds `{{ macro() }}`.
    finalize=lambda value: value.removesuffix("\n") if isinstance(value, str) else value,
)
_JINJA.globals.update(
    FILL=FILL,
    names=project,
    output_name=output_name,
    written_labels=written_labels,
    planning_args=planning_args,
    tensors_in=tensors_in,
)
_JINJA.filters.update(
    dirname=posixpath.dirname,
    format_as=lambda value, form: form % value,
    hex=hex,
    prefixed=lambda text, prefix: prefix + text,
    repr=repr,
    scope=_scope,
    tuple=tuple,
)


def render(template: str, variables: Mapping[str, object]) -> str:
    return _JINJA.get_template(template).render(variables)


@cache
def has_template(template: str) -> bool:
    return template in _JINJA.list_templates()


def render_source(source: str, **variables: object) -> str:
    """Render an extension's template, which is plain Jinja and has no `%` lines."""
    plain = _JINJA.overlay(line_statement_prefix=None)
    return plain.from_string(textwrap.dedent(source).strip()).render(variables)


def macros(template: str, variables: Variables) -> Variables:
    """The macros and variables that a template defines."""
    module = _JINJA.get_template(template).make_module(variables)
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


def variables_for(finding: Finding, origin: Origin | None) -> Variables:
    """What the templates of every language may use."""
    slowdown = math.prod(each.time_factor for each in finding.case.plan.derived)
    return {
        "finding": finding,
        "case": finding.case,
        "schema": finding.schema,
        "assertion": finding.problem.assertion,
        "output": finding.problem.assertion.output or 0,
        "kind": kind_shown(finding),
        "origin": origin,
        "hang_seconds": _HANG_SECONDS * slowdown,
    }


def assertion_name(finding: Finding, assertions: Collection[str]) -> str:
    """Which of a language's assertion macros makes the call at fault."""
    name = finding.problem.assertion.aspect.replace("-", "_")
    if name in assertions:
        return name
    return "survives" if kind_shown(finding).kills_process else OTHER
