"""Which kinds of case are worth drawing for a target."""

import msgspec

from opwitness.model.domain import Domain


class Scope(msgspec.Struct, frozen=True):
    planned: bool = False  # The caller allocates the outputs.
    dim_orders: bool = False  # A tensor is contiguous or channels-last, and has no offset.
    symbolic: bool = False  # Fake kernels are under test, and so traced with symbolic sizes too.
    meta: bool = False  # The bare `meta` device stands in for fake in some cases.
    domains: dict[str, Domain] = {}  # By op.
