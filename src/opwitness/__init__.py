"""A differential conformance fuzzer for tensor kernels. See docs/python-api.md."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "Case",
    "CheckResult",
    "ConformanceError",
    "Drawer",
    "OpwitnessError",
    "arguments",
    "assert_conforms",
    "cases",
    "check",
    "declare_kernel",
    "declare_op",
    "declared",
    "interpreter",
    "record_examples",
]

if TYPE_CHECKING:
    from opwitness.api.checking import CheckResult, check
    from opwitness.api.conformance import ConformanceError, arguments, assert_conforms, cases
    from opwitness.api.declaring import Drawer, declare_kernel, declare_op, declared
    from opwitness.api.interpreting import interpreter
    from opwitness.api.recording import record_examples
    from opwitness.errors import OpwitnessError
    from opwitness.model.case import Case
else:
    _HOMES = (
        "errors",
        "model.case",
        "api.declaring",
        "api.interpreting",
        "api.recording",
        "api.conformance",
        "api.checking",
    )

    def __getattr__(name: str) -> Any:
        # Importing torch takes seconds, which `--help` and the pytest plugin must not pay.
        if name in __all__:
            modules = (importlib.import_module(f"opwitness.{home}") for home in _HOMES)
            return next(getattr(module, name) for module in modules if hasattr(module, name))
        raise AttributeError(f"module 'opwitness' has no attribute {name!r}")
