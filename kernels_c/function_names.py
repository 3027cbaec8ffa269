"""A function's name, in a form that does not depend on the compiler."""

import re

_UNNAMED_SCOPE = re.compile(r"\(anonymous namespace\)|\{anonymous\}")
_OPERATOR = re.compile(r"\boperator\b\s*(\(\)|[^\w\s(]+)?")
_INNERMOST_BRACKETS = re.compile(r"<[^<>]*>|\[[^\[\]]*\]|\bdecltype ?\([^()]*\)")
# Gcc names its copies of a function `f.constprop.0` or `f._omp_fn.0`.
_LAST_NAME = re.compile(r"(?:^|[\s:*&])(~?[^\W\d]\w*)(?:\.[\w.]+)?$")


def bare_name(signature: str) -> str | None:
    """Reduce `void ns::pool<float>(int)`, or a lambda that is named as part of it, to `pool`.

    Scopes are dropped, since gcc's debug information lacks them for a static function. Returns
    `None` for code with no name: an operator, a lone lambda or a region that clang has outlined.
    """
    text = _OPERATOR.sub("operator", _UNNAMED_SCOPE.sub("", signature))
    removed = 1
    while removed:
        text, removed = _INNERMOST_BRACKETS.subn("", text)
    found = _LAST_NAME.search(text.partition("(")[0].strip())
    return found[1] if found and found[1] not in ("operator", "_FUN", "__invoke") else None
