"""PyTorch's own samples, as a check on our rules that we did not write."""

import collections

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opwitness.fuzz.ops import all_ops
from opwitness.model.case import Case, structure_of
from opwitness.model.dtypes import DTYPES
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.torch_tensors import dtype_name, from_torch

pytestmark = pytest.mark.thorough

_MOST_ELEMENTS = 20_000


def plain(value, parameter):
    if isinstance(value, list):
        return tuple(plain(item, parameter) for item in value)
    if isinstance(value, torch.dtype):
        value = dtype_name(value)
        if value not in DTYPES:
            raise TypeError(value)
    if isinstance(value, torch.Tensor):
        if dtype_name(value.dtype) not in DTYPES or value.layout != torch.strided:
            raise TypeError(value.dtype)
        copy = from_torch(value)
        return Tensor(
            Spec(copy.dtype, copy.shape, value.stride(), value.storage_offset()), copy.data
        )
    # Python's `x + 1` reaches `add.Tensor` with a number, which a case cannot hold.
    if isinstance(value, complex) or (parameter.type == "Tensor" and value is not None):
        raise TypeError(value)
    return value


class Recorder(TorchDispatchMode):
    """Keeps each distinct call to an op that we have a record for, if eager accepted it."""

    def __init__(self):
        super().__init__()
        self.cases = collections.defaultdict(dict)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        case = self._case(all_ops().get(str(function)), args, kwargs or {})
        result = function(*args, **(kwargs or {}))
        if case and case.elements <= _MOST_ELEMENTS:
            self.cases[case.op].setdefault(repr(structure_of(case.calls[0])), case)
        return result

    def _case(self, op, args, kwargs):
        if op is None:
            return None
        parameters = {parameter.name: parameter for parameter in op.schema.parameters}
        given = dict(zip(parameters, args, strict=False)) | kwargs
        try:
            converted = {name: plain(value, parameters[name]) for name, value in given.items()}
        except TypeError:
            return None
        return Case(op.name, (op.schema.with_defaults(converted),))


def test_no_sample_breaks_a_rule_or_the_harness(pytorch):
    from torch.testing._internal.common_methods_invocations import op_db

    ours = {name.split(".")[1].lstrip("_").removeprefix("native_") for name in all_ops()}
    ours |= {"conv1d", "conv2d", "conv3d", "conv_transpose2d", "max_pool2d", "pad", "__getitem__"}
    recorder = Recorder()
    for info in op_db:
        if info.name.rpartition(".")[2].lstrip("_") not in ours and info.name not in ours:
            continue
        for dtype in info.supported_dtypes("cpu") & {torch.float32, torch.int64}:
            for sample in info.sample_inputs("cpu", dtype):
                with recorder:
                    info(sample.input, *sample.args, **sample.kwargs)

    assert len(recorder.cases) > 100
    misjudged = []
    for name, cases in recorder.cases.items():
        structures = [[case] for case in cases.values()]
        verdicts = pytorch.examine_all(all_ops()[name].semantics, structures, only="eager")
        misjudged += [
            (name, p.detail, structure_of(case.calls[0]))
            for (case,), (verdict,) in zip(structures, verdicts, strict=True)
            for p in verdict.problems
        ]
    assert misjudged == []
