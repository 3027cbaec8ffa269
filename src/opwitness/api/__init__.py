"""The public names, which `opwitness` itself offers."""

from opwitness.api.conformance import ConformanceError, arguments, assert_conforms, cases
from opwitness.api.declaring import Drawer, declare_op
from opwitness.api.recording import record_examples
from opwitness.errors import OpwitnessError
from opwitness.model.case import Case

__all__ = [
    "Case",
    "ConformanceError",
    "Drawer",
    "OpwitnessError",
    "arguments",
    "assert_conforms",
    "cases",
    "declare_op",
    "record_examples",
]
