"""How much of an op a run has covered."""

from collections.abc import Iterable
from typing import TypeVar

import msgspec

from opwitness.model.problem import Verdict


class Support(msgspec.Struct, frozen=True):
    """Legal cases of one dtype and layout, by what the code under test did with them."""

    works: int = 0
    refused: int = 0
    wrong: int = 0

    def __add__(self, other: "Support") -> "Support":
        return Support(
            self.works + other.works, self.refused + other.refused, self.wrong + other.wrong
        )


class PairingCount(msgspec.Struct, frozen=True):
    """Pairs of ways in which operands relate: those that were compared, and those on offer."""

    tried: int = 0
    offered: int = 0

    def __add__(self, other: "PairingCount") -> "PairingCount":
        """A lower bound for two searches together, since they mostly try the same pairs."""
        return PairingCount(max(self.tried, other.tried), max(self.offered, other.offered))


class Excused(msgspec.Struct, frozen=True):
    """The cases that needed one key of a contract."""

    cases: int = 0
    share: float = 0.0  # Of an allowance for error: the most that one of them used.

    def __add__(self, other: "Excused") -> "Excused":
        return Excused(self.cases + other.cases, max(self.share, other.share))


T = TypeVar("T", int, Support, Excused)


class Tally(msgspec.Struct):
    cases: int = 0
    compared: int = 0  # Legal cases whose outputs were judged.
    failed: int = 0  # Cases, legal or not, that showed a defect on any path.
    # Of the compared ones, those in which no wrong value could have been caught, by the reason.
    unjudged: dict[str, int] = {}
    structures: int = 0  # Distinct cases, ignoring payload values.
    pairings: PairingCount = PairingCount()
    spared_eager: int = 0  # Structures that ran without eager, since it is known to crash on them.
    unsupported: int = 0
    refused: int = 0  # Legal by our rules, but there were not two results to compare.
    unconfirmed: int = 0  # Failures that did not repeat, and were not the code under test's.
    lost_chunks: int = 0  # Those whose job was killed on every try.
    rules: dict[str, int] = {}  # Illegal calls that the code under test had to face, by rule.
    fake_accepts: dict[str, int] = {}  # Illegal calls that the fake kernel let through, by rule.
    # Compared structures, by what one of their payloads had, as in "dtype float16".
    reach: dict[str, int] = {}
    support: dict[str, Support] = {}  # By dtype and layout, as in "float16 channels-last".
    illegal: tuple[str, ...] = ()  # The dtypes and layouts that the op was shown not to take.
    chunks: int = 0
    leaked: dict[str, int] = {}  # Bytes that calls kept until their process was replaced, by path.
    excused: dict[str, Excused] = {}  # By the key of the kernel's contract.
    derivatives: int = 0  # Cases whose derivatives were judged.
    unjudged_derivatives: dict[str, int] = {}  # The others that asked for one, by the reason.
    interpreted: int = 0  # Cases that launched Triton in the interpreter.
    without_tf32: int = 0  # Those of them whose products were exact, though they ask for tf32.
    uninterpreted: dict[str, int] = {}  # Those of them that it could not run, by the obstacle.
    fallbacks: dict[str, int] = {}  # Cases in which a device used the CPU, by the op and the way.
    not_uploaded: dict[str, int] = {}  # Cases that it could not be given, by the kind of input.

    def count(self, verdict: Verdict) -> None:
        self.cases += 1
        self.compared += verdict.compared
        self.failed += bool(verdict.problems)
        is_declined = verdict.unsupported or bool(verdict.excluded)
        self.unsupported += is_declined
        self.refused += not (verdict.compared or is_declined or verdict.rule or verdict.is_spared)
        if verdict.excused and verdict.compared:
            for key, share in verdict.excused.items():
                self.excused[key] = self.excused.get(key, Excused()) + Excused(1, round(share, 4))
        if verdict.compared and (reason := verdict.unjudged):
            self.unjudged[reason] = self.unjudged.get(reason, 0) + 1
        if reason := verdict.derivative:
            self.unjudged_derivatives[reason] = self.unjudged_derivatives.get(reason, 0) + 1
        self.derivatives += verdict.derivative == ""
        if (launches := verdict.launches) and launches.count:
            self.interpreted += 1
            self.without_tf32 += launches.is_without_tf32
            if obstacle := launches.obstacle:
                self.uninterpreted[obstacle] = self.uninterpreted.get(obstacle, 0) + 1
        if note := verdict.device:
            for each in note.fallbacks:
                self.fallbacks[each] = self.fallbacks.get(each, 0) + 1
            if note.obstacle:
                self.not_uploaded[note.obstacle] = self.not_uploaded.get(note.obstacle, 0) + 1
        if rule := verdict.rule:
            if verdict.rule_checked:
                self.rules[rule] = self.rules.get(rule, 0) + 1
            if verdict.fake_accepts_invalid:
                self.fake_accepts[rule] = self.fake_accepts.get(rule, 0) + 1

    def count_reach(self, reached: Iterable[str]) -> None:
        for each in reached:
            self.reach[each] = self.reach.get(each, 0) + 1

    def count_support(self, key: str, support: Support) -> None:
        if support != Support():
            self.support[key] = self.support.get(key, Support()) + support

    def reached(self, aspect: str) -> list[str]:
        return [name for kind, _, name in (k.partition(" ") for k in self.reach) if kind == aspect]

    def add(self, other: "Tally") -> None:
        """Add another's counts. Tables are replaced, so an earlier shallow copy is unchanged."""
        for name in self.__struct_fields__:
            mine, theirs = getattr(self, name), getattr(other, name)
            if isinstance(mine, tuple):
                setattr(self, name, tuple(sorted({*mine, *theirs})))
            else:
                setattr(self, name, _sum(mine, theirs) if isinstance(mine, dict) else mine + theirs)


def _sum(first: dict[str, T], second: dict[str, T]) -> dict[str, T]:
    both = {key: first[key] + second[key] for key in first.keys() & second.keys()}
    return dict(sorted((first | second | both).items()))
