"""The gate's results as JUnit XML."""

from collections.abc import Sequence
from xml.etree import ElementTree

from opwitness.model.expectation import Platform
from opwitness.model.gate_result import CaseResult
from opwitness.reports.words import describe_result, printable


def format_junit(results: Sequence[CaseResult], environment: Platform, *, strict: bool) -> str:
    tags = {"failed": "failure", "unreadable": "error", "skipped": "skipped"}
    if strict:
        tags["fixed"] = tags["skipped"] = "failure"
    root = ElementTree.Element("testsuites")
    title = f"opwitness gate on {printable(environment.subject)}"
    suite = ElementTree.SubElement(root, "testsuite", name=title)
    properties = ElementTree.SubElement(suite, "properties")
    ElementTree.SubElement(properties, "property", name="checker", value=environment.checker)
    for result in results:
        name = printable(str(result.path))
        case = ElementTree.SubElement(suite, "testcase", classname=result.op or "corpus", name=name)
        lines = describe_result(result)
        if tag := tags.get(result.status):
            ElementTree.SubElement(case, tag, message=lines[0]).text = "\n".join(lines)
        elif lines:
            ElementTree.SubElement(case, "system-out").text = "\n".join(lines)
    counted = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for attribute, tag in counted.items():
        suite.set(attribute, str(len(suite.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
