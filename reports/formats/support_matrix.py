"""Which dtypes and layouts each op works with, refuses or gets wrong."""

from collections.abc import Iterator

from opwitness.model.dtypes import DTYPES
from opwitness.model.run import Run
from opwitness.model.tally import Support

_MARKS = {"works": "ok", "refused": "no", "wrong": "**WRONG**"}

LEGEND = (
    "By the dtype of the first tensor, and by the layout of any. `ok`: compared and never wrong. "
    "`no`: always refused cleanly. `WRONG`: at least one legal call showed a defect. "
    "Blank: not tried."
)


def rows(run: Run) -> Iterator[list[str]]:
    """A heading, and then a row for each op and layout. The op's name is left as plain text."""
    tried = {key.partition(" ")[0] for tally in run.ops.values() for key in tally.support}
    dtypes = [dtype for dtype in DTYPES if dtype in tried]
    yield ["op", "layout", *dtypes]
    for op, tally in run.ops.items():
        layouts = {key.partition(" ")[2] for key in tally.support}
        for layout in sorted(layouts, key=lambda name: (name != "contiguous", name)):
            yield [op, layout, *(_mark(tally.support.get(f"{dtype} {layout}")) for dtype in dtypes)]


def _mark(support: Support | None) -> str:
    return _MARKS[support.status] if support else ""
