"""Prints lines that may hold a user's text, such as a file's name or a key of a case file."""

import re
from collections.abc import Iterable

import click

from opwitness.errors import printable


def as_line(text: str) -> str:
    """One line, which neither a terminal nor a CI runner will act on."""
    # GitHub runs a line that begins with `::` as a command, however far it is indented.
    return re.sub(r"^(\s*)::", r"\1\\x3a:", printable(text))


def say(line: str, *, err: bool = False) -> None:
    click.echo(as_line(line), err=err)


def warn(line: str) -> None:
    say(f"warning: {line}", err=True)


def show_error(message: str, details: Iterable[str] = ()) -> None:
    say(f"error: {message}", err=True)
    for line in details:
        say(line.expandtabs(), err=True)
