"""Drives our generators with Hypothesis. Its backend interface is used here and nowhere else."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any, ClassVar, NoReturn, TypeVar

from hypothesis import HealthCheck, Phase, Verbosity, given, settings
from hypothesis import seed as seeded
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.errors import HypothesisException, HypothesisWarning
from hypothesis.internal.cache import LRUCache
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants
from hypothesis.lowlevel import weighted_booleans

from opwitness.fuzz.generation.draw import Draw
from opwitness.system.files import cache_folder

T = TypeVar("T")

_REPLAY_BACKEND = "opwitness-replay"
_SEEDS = st.integers(0, 2**32 - 1)
_CONSTANTS_CACHE: LRUCache[Any, Any] = LRUCache(1024)
_integers = lru_cache(maxsize=1024)(st.integers)
_booleans = lru_cache(maxsize=None)(weighted_booleans)


class Stop(BaseException):
    """Raised by a callback to end the shrinking. Hypothesis lets it through."""


class _InterestingError(Exception):
    pass


class _HypothesisDraw(Draw):
    def __init__(self, source: st.DrawFn, n_payloads: int, seed: int) -> None:
        super().__init__(n_payloads, seed)
        self._source = source

    def _integer(self, low: int, high: int) -> int:
        return self._source(_integers(low, high))

    def _chance(self, probability: float) -> bool:
        return self._source(_booleans(p=probability))


def as_strategy(
    generate: Callable[[Draw], T], *, n_payloads: int, payload_seed: int | None = None
) -> st.SearchStrategy[T]:
    """A generator as an ordinary strategy. The payloads' seed is drawn too, unless it is given."""

    @st.composite
    def generated(source: st.DrawFn) -> T:
        seed = source(_SEEDS) if payload_seed is None else payload_seed
        return generate(_HypothesisDraw(source, n_payloads, seed))

    return generated()


class _ReplayProvider(providers.PrimitiveProvider):
    """Feeds Hypothesis recorded choices as its first example; `@example` would not be shrunk."""

    script: ClassVar[Iterator[int]] = iter(())

    def draw_boolean(self, p: float = 0.5) -> bool:
        choice = bool(next(self.script, False))
        return choice if 0 < p < 1 else p >= 1

    def draw_integer(self, min_value: Any = None, max_value: Any = None, **_: Any) -> int:
        # A backend must keep within the bounds, even if the replay has strayed from its recording.
        return int(min(max(next(self.script, min_value), min_value), max_value))

    def draw_float(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("generators draw only integers and booleans")

    draw_string = draw_bytes = draw_float


providers.AVAILABLE_PROVIDERS[_REPLAY_BACKEND] = _ReplayProvider


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Keep a seed's meaning independent of the modules that happen to be imported.

    Hypothesis otherwise mixes literals from their source into its draws, and caches them for
    every test in the process.
    """
    set_hypothesis_home_dir(cache_folder("hypothesis"))
    original_getter = providers._get_local_constants
    original_cache = providers.CONSTANTS_CACHE
    nothing = Constants()
    providers._get_local_constants = lambda: nothing
    providers.CONSTANTS_CACHE = _CONSTANTS_CACHE
    try:
        # It warns, on the user's terminal, that a large case is slow to print.
        quiet = warnings.catch_warnings(action="ignore", category=HypothesisWarning)
        with contextlib.suppress(Stop), quiet:
            yield
    finally:
        providers._get_local_constants = original_getter
        providers.CONSTANTS_CACHE = original_cache


def _run(
    strategy: st.SearchStrategy[T], check: Callable[[T], None], seed: int, **options: Any
) -> None:
    # Every setting that the CI profile changes is given here, or each night would be the same.
    @seeded(seed)
    @settings(
        database=None,
        deadline=None,
        derandomize=False,
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
        **options,
    )
    @given(strategy)
    def run(value: T) -> None:
        check(value)

    with _undisturbed():
        run()


def examples(strategy: st.SearchStrategy[T], *, seed: int, most: int) -> list[T]:
    """Up to `most` of the values that Hypothesis's search chooses."""
    found: list[T] = []
    phases = [Phase.generate]
    _run(strategy, found.append, seed, max_examples=most, phases=phases, backend="hypothesis")
    return found


def shrink(
    strategy: st.SearchStrategy[T], choices: Sequence[int], is_interesting: Callable[[T], bool]
) -> None:
    """Shrink the value that `choices` give. `is_interesting` sees, and may keep, each attempt."""

    def check(value: T) -> None:
        if is_interesting(value):
            raise _InterestingError

    # The recording is the second example: Hypothesis always tries the simplest value first.
    _ReplayProvider.script = iter(choices)
    phases = [Phase.generate, Phase.shrink]
    # Hypothesis objects if a failure does not repeat. The caller has kept the best so far.
    with contextlib.suppress(_InterestingError, HypothesisException):
        _run(strategy, check, 0, max_examples=2, phases=phases, backend=_REPLAY_BACKEND)
