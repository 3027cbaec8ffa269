"""Keeps a Hypothesis test from passing when a target declined every one of its examples.

Hypothesis has no hook at the end of a test, but fails one that has no valid example. So examples
are rejected until each target has run one. This uses its private interfaces.
"""

import sys
import traceback
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from weakref import WeakKeyDictionary

from hypothesis.control import cleanup
from hypothesis.errors import UnsatisfiedAssumption
from hypothesis.internal.conjecture.engine import ConjectureRunner


@dataclass
class _Test:
    have_run: set[Hashable] = field(default_factory=set)  # Targets that have run any example.
    declined: set[Hashable] = field(default_factory=set)  # Targets that declined the current one.


_tests: WeakKeyDictionary[ConjectureRunner, _Test] = WeakKeyDictionary()


def note_example(target: Hashable, *, was_run: bool) -> None:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    owners = (frame.f_locals.get("self") for frame in frames if _is_in_engine(frame))
    runner = next((each for each in owners if isinstance(each, ConjectureRunner)), None)
    if runner is None:  # An explicit example, or the last replay of a failing one.
        return
    test = _tests.setdefault(runner, _Test())
    if was_run:
        test.have_run.add(target)
    elif target not in test.have_run:
        test.declined.add(target)
        # Skip the health checks: a kernel that supports little is no fault of the strategy.
        runner.health_check_state = None
        # Reject the example only at its end, so that its later assertions still run.
        cleanup(partial(_end_example, test))


def _is_in_engine(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == ConjectureRunner.__module__


def _end_example(test: _Test) -> None:
    declined, test.declined = test.declined, set()
    if declined - test.have_run and sys.exception() is None:
        raise UnsatisfiedAssumption("the target has declined every case so far")
