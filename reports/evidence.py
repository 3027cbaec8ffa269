"""What a reader needs to see of a finding: each path's result, the memory, and the source."""

from pathlib import Path

import msgspec
import numpy as np

from opwitness.model.case import output_name, tensors_in
from opwitness.model.dtypes import DTYPES
from opwitness.model.finding import Finding
from opwitness.model.origin import Origin
from opwitness.model.outcome import Outcome, SourceLine
from opwitness.model.paths import EAGER, KERNEL, PATHS
from opwitness.model.routes import aspect_of
from opwitness.model.tensor import Spec, Tensor, positions
from opwitness.reports.repro.common import kind_shown
from opwitness.reports.words import printable

_REFERENCE = "reference"  # Among the outcomes, the answer of a reference that is not eager.
_MOST_ELEMENTS, _MOST_OUTPUTS, _MOST_PLACES, _MOST_EXCERPTS = 32, 6, 96, 4
_LINES_AROUND = 2


class OutputView(msgspec.Struct):
    name: str
    dtype: str
    shape: list[int | str]  # A size that depends on the data is in words.
    strides: list[int | str]
    wrong: list[str]  # Those of the fields above that the finding is about.
    first: int  # The position of the first of `values`, which are a window on a large output.
    values: list[str]
    differing: list[int]  # Positions in `values`.


class PathView(msgspec.Struct):
    path: str
    is_blamed: bool
    status: str
    message: str
    outputs: list[OutputView]


class MemoryView(msgspec.Struct):
    name: str
    places: list[list[list[int]]]  # For each place in storage, the indices of the elements there.
    is_cut_short: bool
    gap: str = ""  # What a place with no element holds, if that is known.


class Excerpt(msgspec.Struct):
    place: str
    first: int
    marked: int
    lines: list[str]


class Evidence(msgspec.Struct):
    paths: list[PathView]
    memory: list[MemoryView]
    source: list[Excerpt]


def evidence_for(finding: Finding, origin: Origin | None) -> Evidence:
    paths = [_path_view(finding, path) for path in sorted(finding.outcomes, key=_order)]
    return Evidence(paths, _memory_views(finding, origin), _excerpts(finding, origin))


def _order(name: str) -> tuple[bool, ...]:
    """Sorts the code under test first, and the reference last."""
    path = PATHS.get(name, KERNEL)
    return name == _REFERENCE, path.is_pytorch, not path.has_values, path.is_baseline


def _path_view(finding: Finding, path: str) -> PathView:
    outcome, blamed = finding.outcomes[path], finding.signature.symptom.path
    focus = finding.problem.assertion.output or 0
    shown = sorted(range(len(outcome.outputs)), key=lambda at: at != focus)[:_MOST_OUTPUTS]
    reference = _REFERENCE if _REFERENCE in finding.outcomes else EAGER.name
    other = finding.outcomes.get({reference: blamed, blamed: reference}.get(path, ""))
    outputs = [_output_view(finding, outcome, at, other) for at in sorted(shown)]
    return PathView(path, path == blamed, outcome.status, printable(outcome.message), outputs)


def _output_view(
    finding: Finding, outcome: Outcome, output: int, other: Outcome | None
) -> OutputView:
    tensor = outcome.outputs[output]
    check, schema, spec = finding.problem.assertion, finding.schema, tensor.spec
    is_focus = other is not None and output == check.output
    first = max(check.position - _MOST_ELEMENTS // 2, 0) if output == check.output else 0
    values = _numbers(tensor)[first : first + _MOST_ELEMENTS]
    differing = np.zeros(len(values), bool)
    if other and is_focus and not kind_shown(finding).is_metadata:
        theirs = _numbers(other.outputs[output]) if output < len(other.outputs) else values[:0]
        if len(theirs := theirs[first : first + _MOST_ELEMENTS]) == len(values):
            with np.errstate(all="ignore"):  # A difference, or the tolerance, may overflow.
                differing = ~np.isclose(values, theirs, 0, check.tolerance, equal_nan=True)
        differing[check.position - first : check.position - first + 1] = True
    return OutputView(
        output_name(schema, finding.case.calls[finding.problem.call], output),
        spec.dtype,
        *outcome.layout_in_words(output),
        [check.aspect] if is_focus else [],
        first,
        [str(each) for each in values],
        np.flatnonzero(differing).tolist(),
    )


def _numbers(tensor: Tensor) -> np.ndarray:
    """The elements. Narrow floats become float32, which prints fewer spurious digits."""
    if tensor.dtype not in DTYPES:
        return np.zeros(0)
    parts = tensor.parts
    is_narrow = DTYPES[parts.dtype].kind == "float" and parts.dtype != "float64"
    return parts.astype("float32").flat if is_narrow else parts.numbers()


def _memory_views(finding: Finding, origin: Origin | None) -> list[MemoryView]:
    aspects = set(map(aspect_of, finding.signature.routes[0]))
    if aspects.isdisjoint(("layout", "offset", "strided")):
        return []
    views = []
    gap_byte = origin.GAP_BYTE if origin and finding.signature.symptom.is_in_kernel else None
    for label, tensor in tensors_in(finding.case.calls[finding.problem.call]):
        if tensor.data and not tensor.spec.is_plain:
            places: list[list[list[int]]] = [[] for _ in range(min(tensor.spec.span, _MOST_PLACES))]
            first_places = positions(tensor.spec)[: 4 * _MOST_PLACES]
            for index, place in zip(np.ndindex(tensor.shape), first_places, strict=False):
                if place < len(places):
                    places[place].append(list(index))
            is_cut_short = tensor.spec.span > _MOST_PLACES
            views.append(MemoryView(label, places, is_cut_short, _gap(tensor, gap_byte)))
    return views


def _gap(tensor: Tensor, gap_byte: int | None) -> str:
    """What a kernel reads between the tensor's elements."""
    if tensor.spec.is_far:
        return "0"  # Its pages are fresh, and only its elements are written.
    after_a_gap = Spec(tensor.dtype, (1,), (1,), 1)
    storage = Tensor(after_a_gap, bytes(DTYPES[tensor.dtype].size)).storage(gap_byte)
    value = _numbers(Tensor(Spec.contiguous(tensor.dtype, (2,)), storage))[0]
    return "NaN" if np.isnan(value) else f"{value:.4g}" if value.dtype.kind == "f" else str(value)


def _excerpts(finding: Finding, origin: Origin | None) -> list[Excerpt]:
    """The lines that the stack or the refusal names, in files that are the target's own."""
    excerpts = (_excerpt(each, origin) for each in dict.fromkeys(finding.problem.lines) if origin)
    return list(filter(None, excerpts))[:_MOST_EXCERPTS]


def _excerpt(at: SourceLine, origin: Origin) -> Excerpt | None:
    # A cluster's worker has each file at its path here, under a folder of its own.
    parts = Path(at.file).absolute().parts
    files = (Path("/", *parts[start:]) for start in range(1, len(parts)))
    try:
        file = next(each for each in files if each.is_file() and origin.may_quote(each))
        text = file.read_text(encoding="utf-8-sig", errors="replace")
    except (StopIteration, OSError):
        return None
    source = text.removesuffix("\n").split("\n")  # A form feed ends no line for a compiler.
    first = max(at.line - _LINES_AROUND, 1)
    near = source[first - 1 : at.line + _LINES_AROUND]
    lines = [printable(each.expandtabs()[:200]) for each in near]
    return Excerpt(printable(at.place), first, at.line, lines) if at.line <= len(source) else None
