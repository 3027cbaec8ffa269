"""A differential conformance fuzzer for tensor kernels. See docs/python-api.md."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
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

if TYPE_CHECKING:
    from opwitness.api import (
        Case,
        ConformanceError,
        Drawer,
        OpwitnessError,
        arguments,
        assert_conforms,
        cases,
        declare_op,
        record_examples,
    )
else:

    def __getattr__(name: str) -> Any:
        # Importing torch takes seconds, which `--help` and the pytest plugin must not pay.
        if name in __all__:
            return getattr(importlib.import_module("opwitness.api"), name)
        raise AttributeError(f"module 'opwitness' has no attribute {name!r}")
