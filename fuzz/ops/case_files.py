"""Reads case files with the ops and the derived calls that are registered."""

from pathlib import Path

from opwitness.fuzz.generation.derived import derived_calls
from opwitness.fuzz.ops.registry import find_schema
from opwitness.model.case_file import CaseFile, DerivedFields, parse_case_file, read_case_file


def _derived_fields() -> DerivedFields:
    return {each.name: each.decode for each in derived_calls() if each.decode}


def read_case(path: Path) -> CaseFile:
    return read_case_file(path, find_schema, _derived_fields())


def parse_case(text: str) -> CaseFile:
    return parse_case_file(text, find_schema, _derived_fields())
