"""The scheduler, on a clock that the test keeps."""

from collections import Counter

import pytest

from opwitness.fuzz.engine.chunk import ChunkResult
from opwitness.fuzz.engine.scheduler import Budget, Scheduler, Shrinking
from opwitness.model.effort import FULL, Effort
from opwitness.model.tally import Tally


def scheduler_of(ops, effort=FULL, **budget):
    return Scheduler({op: Tally() for op in ops}, Budget(0, **budget), effort)


def drain(scheduler, result=lambda chunk: ChunkResult(), now=0.0):
    """Runs one job, on which every chunk takes a second."""
    chunks = []
    while chunk := scheduler.next_chunk(now, 1):
        scheduler.take(chunk, result(chunk), 1.0)
        chunks.append(chunk)
        now += 1
    return chunks


@pytest.mark.parametrize("cases", [1, 256, 257, 30_000])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_shards_run_each_chunk_once_between_them(cases, count):
    def chunks(shard):
        return [
            (c.op, c.number, c.cases) for c in drain(scheduler_of("ab", cases=cases, shard=shard))
        ]

    whole = chunks((1, 1))
    assert sum(size for _, _, size in whole) == 2 * cases
    assert sorted(c for mine in range(1, count + 1) for c in chunks((mine, count))) == sorted(whole)


def test_a_repeatable_run_gives_no_chunk_what_others_learned():
    assert {(c.feedback, c.deadline) for c in drain(scheduler_of("ab", cases=900))} == {
        (None, None)
    }


def test_a_timed_run_touches_every_op_first_and_keeps_time_for_shrinking():
    chunks = drain(scheduler_of("abc", seconds=30))
    assert [c.op for c in chunks if c.is_first] == [c.op for c in chunks[:3]] == [*"abc"]
    assert max(chunk.deadline for chunk in chunks) == 28.8


def test_news_earns_an_op_more_time_but_starves_no_other():
    def result(chunk):
        return ChunkResult(features={(str(chunk.number), "")} if chunk.op == "a" else set())

    counts = Counter(chunk.op for chunk in drain(scheduler_of("abcd", seconds=2000), result))
    assert 2 * counts["b"] < counts["a"] < 15 * counts["b"]


def test_an_op_that_the_target_declines_gets_less():
    def result(chunk):
        return ChunkResult(Tally(chunks=1, unsupported=9, compared=int(chunk.op == "a")))

    counts = Counter(chunk.op for chunk in drain(scheduler_of("ab", seconds=500), result))
    assert counts["a"] > 3 * counts["b"] > 0


def test_failures_are_handed_on_in_the_order_of_their_chunks():
    scheduler = scheduler_of("a", cases=10_000)
    first, second = (scheduler.next_chunk(0, 2) for _ in range(2))
    assert scheduler.take(second, ChunkResult(candidates=["later"]), 1) == []
    assert scheduler.take(first, ChunkResult(candidates=["earlier"]), 1) == ["earlier", "later"]


def test_when_failures_are_shrunk():
    scheduler = scheduler_of("a", seconds=60)

    def at(now, is_blocked=False):
        return scheduler.shrinking(now, 1, is_blocked=is_blocked)

    assert at(10) is Shrinking.NOTHING  # The op has had no chunk.
    scheduler.next_chunk(0, 1)
    assert (at(1), at(15)) == (Shrinking.UNDER_TEST, Shrinking.ANYTHING)
    scheduler.count_shrink(2, is_under_test=False, is_repeat=False)
    assert (at(15), at(50)) == (Shrinking.UNDER_TEST, Shrinking.ANYTHING)
    assert (at(70), at(70, is_blocked=True)) == (Shrinking.UNDER_TEST, Shrinking.NOTHING)


@pytest.mark.parametrize(("effort", "waits"), [(FULL, False), (Effort(shrinking_ratio=1), True)])
def test_costly_shrinks_cannot_use_up_a_run(effort, waits):
    scheduler = scheduler_of("a", effort, seconds=60)
    scheduler.take(scheduler.next_chunk(0, 1), ChunkResult(), 5)
    scheduler.count_shrink(6, is_under_test=True, is_repeat=False)
    assert (scheduler.shrinking(11, 1, is_blocked=False) is Shrinking.NOTHING) == waits


@pytest.mark.parametrize(("budget", "waits"), [({"seconds": 60}, True), ({"cases": 9999}, False)])
def test_repeats_of_a_symptom_get_a_share_of_a_timed_run(budget, waits):
    scheduler = scheduler_of("a", **budget)
    scheduler.take(scheduler.next_chunk(0, 1), ChunkResult(), 5)
    assert scheduler.takes_repeats(5)
    scheduler.count_shrink(5, is_under_test=True, is_repeat=True)
    assert scheduler.takes_repeats(10) != waits
    assert scheduler.takes_repeats(59)  # The search is over.
