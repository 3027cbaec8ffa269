"""The kinds of defect. Other code asks what a kind is like, and not what it is named."""

from typing import Protocol

from opwitness.model.kinds.base import Kind
from opwitness.model.kinds.legality import AcceptsInvalid, RejectsValid
from opwitness.model.kinds.memory import Memory, Stateful
from opwitness.model.kinds.metadata import Dtype, Shape, Stride
from opwitness.model.kinds.value import Value
from opwitness.model.problem import Symptom
from opwitness.model.registry import Registry

# Most serious first, which is how reports sort them.
KINDS = Registry[Kind]("kind")
MEMORY = KINDS.register(Memory("memory", kills_process=True, is_unsteady=True))
VALUE = KINDS.register(
    Value(
        "value",
        depends_on_payload=True,
        has_error_size=True,
        may_be_state=True,
        may_be_stray_read=True,
        may_be_misread=True,
    )
)
UNWRITTEN = KINDS.register(Kind("unwritten", may_be_state=True, is_unsteady=True))
STATEFUL = KINDS.register(Stateful("stateful", has_error_size=True, needs_earlier_calls=True))
MUTATES_INPUT = KINDS.register(Kind("mutates-input"))
CRASH = KINDS.register(Kind("crash", kills_process=True, may_be_stray_read=True, is_unsteady=True))
HANG = KINDS.register(Kind("hang", kills_process=True, is_timeout=True))
DTYPE = KINDS.register(Dtype("dtype", is_metadata=True, may_be_state=True))
SHAPE = KINDS.register(Shape("shape", is_metadata=True, may_be_state=True))
STRIDE = KINDS.register(Stride("stride", is_metadata=True, may_be_state=True))
ACCEPTS_INVALID = KINDS.register(
    AcceptsInvalid("accepts-invalid", may_be_stray_read=True, may_be_misread=True)
)
REJECTS_VALID = KINDS.register(
    RejectsValid("rejects-valid", may_be_state=True, may_be_stray_read=True, site_varies=True)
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
