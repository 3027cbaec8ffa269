"""The kinds of defect. Other code asks what a kind is like, and not what it is named."""

from typing import Protocol

from opwitness.model.kinds import built_in
from opwitness.model.kinds.base import Kind
from opwitness.model.problem import Symptom
from opwitness.model.registry import Registry

# Most serious first, which is how reports sort them.
KINDS = Registry[Kind]("kind")
_register = KINDS.register
MEMORY = _register(
    built_in.Memory("memory", harm="a memory error", kills_process=True, is_unsteady=True)
)
RACE = _register(built_in.Memory("race", harm="a data race", kills_process=True))
VALUE = _register(
    built_in.Value(
        "value",
        harm="a silently wrong value",
        depends_on_payload=True,
        has_error_size=True,
        may_be_state=True,
        may_be_stray_read=True,
        may_be_misread=True,
    )
)
GRADIENT = _register(
    built_in.Gradient("gradient", harm="a silently wrong derivative", depends_on_payload=True)
)
UNWRITTEN = _register(
    Kind("unwritten", harm="an unwritten output", may_be_state=True, is_unsteady=True)
)
STATEFUL = _register(
    built_in.Stateful(
        "stateful",
        harm="a dependence on earlier calls",
        has_error_size=True,
        needs_earlier_calls=True,
    )
)
MUTATES_INPUT = _register(Kind("mutates-input", harm="a changed input"))
REUSES_OUTPUT = _register(Kind("reuses-output", harm="a result that a later call overwrites"))
CRASH = _register(
    built_in.Crash(
        "crash",
        harm="a crash",
        stops=True,
        kills_process=True,
        may_be_stray_read=True,
        is_unsteady=True,
    )
)
HANG = _register(Kind("hang", harm="a hang", kills_process=True, is_timeout=True))
DTYPE = _register(
    built_in.Dtype("dtype", harm="a wrong dtype", is_metadata=True, may_be_state=True)
)
SHAPE = _register(
    built_in.Shape("shape", harm="a wrong shape", is_metadata=True, may_be_state=True)
)
STRIDE = _register(
    built_in.Stride(
        "stride", harm="a wrong layout", is_mild=True, is_metadata=True, may_be_state=True
    )
)
ACCEPTS_INVALID = _register(
    built_in.AcceptsInvalid(
        "accepts-invalid",
        harm="a missing check",
        is_mild=True,
        may_be_stray_read=True,
        may_be_misread=True,
    )
)
REJECTS_VALID = _register(
    built_in.RejectsValid(
        "rejects-valid",
        harm="a refusal",
        is_mild=True,
        stops=True,
        may_be_state=True,
        may_be_stray_read=True,
        site_varies=True,
    )
)


class OfAKind(Protocol):
    @property
    def kind(self) -> str: ...


def kind_of(item: OfAKind) -> Kind:
    """The kind of a symptom, a record or a run's entry. A run may hold one that is not loaded."""
    return KINDS.by_name.get(item.kind) or Kind(item.kind)


def as_stateful(symptom: Symptom) -> Symptom:
    """The symptom of the same op and path, if earlier calls turn out to be its cause."""
    return Symptom(symptom.op, symptom.path, STATEFUL.name)


def seriousness(item: OfAKind) -> int:
    """A sort key that puts the most serious kind first."""
    names = list(KINDS.by_name)
    return names.index(item.kind) if item.kind in names else len(names)
