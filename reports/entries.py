"""A finding as the record and the case file that are stored for it."""

from msgspec.structs import asdict

from opwitness.model.case_file import CaseFile
from opwitness.model.expectation import Platform
from opwitness.model.finding import Finding, Worst
from opwitness.model.run import Entry, WorstEntry
from opwitness.model.schema import Schema
from opwitness.reports.words import describe_witness, printable

_MOST_LOG_LINES = 60


def entry_for(finding: Finding, case: str, repro: str | None = None) -> Entry:
    signature = finding.signature
    return Entry(
        id=signature.id,
        **asdict(signature.symptom),
        status="known" if finding.known else "new",
        blocking=finding.blocking,
        elements=finding.case.elements,
        case=case,
        repro=repro,
        under_test=finding.under_test,
        in_reference=finding.in_reference,
        group=min(finding.causes, default=signature.id),
        causes=finding.causes,
        offer=finding.offer.terms() if finding.offer else {},
        priority=finding.priority.level,
        priority_reason=finding.priority.reason,
        worst=_worst_entry(finding.schema, finding.worst) if finding.worst else None,
        detail=printable(finding.problem.detail),
        trigger=finding.trigger,
        diagnosis=finding.diagnosis,
        witness=describe_witness(finding.schema, finding.case),
        routes=signature.routes,
        shrunk=finding.shrunk,
        features=dict(finding.features),
        reachable=finding.reachable,
        flaky=finding.rate < 1,
        rate=finding.rate,
        error=finding.problem.error,
        extent=signature.extent,
        marks=signature.marks,
        log="\n".join(map(printable, finding.problem.log.splitlines()[-_MOST_LOG_LINES:])),
    )


def _worst_entry(schema: Schema, worst: Worst) -> WorstEntry:
    witness = describe_witness(schema, worst.case)
    return WorstEntry(printable(worst.detail), witness, worst.problem.error)


def case_file_for(finding: Finding, environment: Platform) -> CaseFile:
    symptom = finding.signature.symptom
    owner = finding.shows[0].target
    place = f"{owner} {environment.versions.get(owner, '')}".strip()
    place = "the reference" if finding.in_reference else place
    note = f"{symptom.path} {symptom.kind} on {place}: {finding.problem.detail}; {finding.trigger}"
    targets = (environment.subject,) if finding.under_test else ()
    # The gate would fail on a second defect that the witness happens to show.
    return CaseFile(finding.case, finding.schema, printable(note), finding.records, targets)
