"""Derived calls. Each package defines `DERIVED_CALL`; see `generation/derived.py`."""

# In the order in which they draw. One with a help text is drawn only if `fuzz` gets its flag.
PACKAGES = {
    "grown": None,
    "gradients": "Also judge derivatives, in reverse and forward mode and to second order.",
    "malformed": None,
    "sequences": None,
    "symbolic": None,
    "tuned": None,
    "huge": "Grow the calls past 2^31 elements, on one job. Each may take a minute and 10 GiB.",
}
FLAGS = {name: text for name, text in PACKAGES.items() if text}
