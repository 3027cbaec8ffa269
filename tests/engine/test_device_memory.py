"""A call reaches its tensors only through the `Memory` that it is given, as a device's will."""

from types import SimpleNamespace

import torch

from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.real_calls import call_real
from opwitness.oracles.pytorch.tensors import Memory, allocate, spec_of


def call_on_meta(op, given, function=None):
    """The outcome, and each byte that new memory was to hold."""

    def upload(tensor):
        on_meta = allocate(tensor.spec, "meta")
        return SimpleNamespace(spec=tensor.spec, tensor=on_meta, changed=lambda: False)

    fills, schema = [], internals.schema_of(op)
    memory = Memory(upload, lambda each: Tensor(spec_of(each), b"sent back"), fills.append, "meta")
    function = function or internals.find_op(op)
    return call_real(function, schema, schema.with_defaults(given), 7, memory=memory), fills


def test_inputs_are_uploaded_and_outputs_downloaded():
    transposed = Spec("float32", (2, 3), (1, 2))
    outcome, fills = call_on_meta("aten.neg.default", {"self": Tensor(transposed, bytes(24))})
    assert outcome.outputs == (Tensor(transposed, b"sent back"),) and fills == [7]


def test_a_factory_makes_its_result_on_the_device():
    outcome, _ = call_on_meta("aten.zeros.default", {"size": (2,), "device": "cpu"})
    assert [each.data for each in outcome.outputs] == [b"sent back"]


def test_a_result_on_another_device_is_not_downloaded():
    given = {"self": Tensor.of([1], "float32")}
    outcome, _ = call_on_meta("aten.neg.default", given, lambda _: torch.ones(1))
    assert b"sent back" not in [each.data for each in outcome.outputs]
