"""The fake mode that remembers results must answer as torch's own does."""

import pytest
import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode

from opwitness.model.case import map_tensors
from opwitness.oracles.pytorch import internals
from opwitness.oracles.pytorch.fake_cache import CachingFakeMode
from opwitness.oracles.pytorch.real_calls import invoke, torch_arguments
from opwitness.oracles.pytorch.tensors import allocate
from support import RECORDS, batches

QUICK = ("aten.add.Tensor", "aten.native_batch_norm.default", "aten.permute.default")


def answer(mode, as_fake, op, args):
    """Each output's metadata and the inputs that it views, or else the exception."""
    inputs = {}

    def fake(label, tensor):
        inputs[label] = as_fake(allocate(tensor.spec, "meta"))
        return inputs[label]

    arguments = torch_arguments(op.schema, map_tensors(args, fake))
    try:
        with mode, enable_python_dispatcher():
            outputs = invoke(internals.find_op(op.name), op.schema, arguments)
    except Exception as error:
        return type(error)
    return [
        (
            (each.dtype, each.shape, each.stride(), each.storage_offset(), each.device),
            [k for k, t in inputs.items() if t.untyped_storage() is each.untyped_storage()],
        )
        for each in torch.utils._pytree.tree_leaves(outputs)
        if torch.is_tensor(each)
    ]


@pytest.mark.parametrize(
    "op",
    [
        pytest.param(op, marks=() if op.name in QUICK else pytest.mark.thorough)
        for op in RECORDS
        if op.name.startswith("aten.")
    ],
    ids=lambda op: op.name,
)
def test_a_remembered_result_is_the_one_that_torch_gives(op):
    caching, plain = internals.fake_mode(), FakeTensorMode()
    plain.cache_enabled = False
    for first, *_ in batches(op, 12, n_payloads=1):
        args = first.first_call
        right = answer(plain, lambda meta: FakeTensor(plain, meta, torch.device("cpu")), op, args)
        assert [answer(caching, caching.as_fake, op, args) for _ in range(2)] == [right] * 2


def test_a_repeated_call_is_not_dispatched_again(monkeypatch):
    mode = CachingFakeMode()
    tensor = mode.as_fake(torch.empty(2, 3, device="meta").t())
    with mode:
        tensor + 1
        monkeypatch.delattr(FakeTensorMode, "dispatch")
        assert (tensor + 1).stride() == (1, 3)
        with pytest.raises(AttributeError):
            tensor + 1.0


def test_a_users_fake_kernel_is_asked_every_time():
    calls = []

    @torch.library.custom_op("cache::counted", mutates_args=())
    def counted(x: torch.Tensor) -> torch.Tensor:
        return x.clone()

    counted.register_fake(lambda x: calls.append(x) or x.new_empty(len(calls)))
    tensor = internals.as_fake(torch.empty(2, device="meta"))
    with internals.faking():
        assert [len(counted(tensor)) for _ in range(2)] == [1, 2]
