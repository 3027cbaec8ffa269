"""PyTorch's own samples, as a check on our rules and bounds that we did not write."""

import collections
import warnings

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opwitness.fuzz.corpus.files import list_corpus
from opwitness.fuzz.corpus.known import KnownDefects
from opwitness.fuzz.ops.registry import all_ops
from opwitness.fuzz.triage.candidate import Candidate
from opwitness.model.case import Alias, Case, structure_of
from opwitness.model.dtypes import DTYPES
from opwitness.model.tensor import Spec, Tensor
from opwitness.oracles.pytorch.tensors import TORCH_DTYPES, dtype_name, from_torch
from support import CORPUS

pytestmark = pytest.mark.thorough

# The names under which OpInfo knows the ops whose own names it does not use.
FRONT_ENDS = """conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d max_pool2d
max_pool3d pad __getitem__ interpolate grid_sample rfft rfft2 rfftn irfft irfft2 irfftn cdist pdist
item dropout split unbind to view_as_real conj_physical adaptive_avg_pool1d cross_entropy"""
# Gradient ops have no samples of their own, but are reached from these.
DIFFERENTIATED = """conv1d conv2d conv_transpose2d max_pool2d avg_pool2d adaptive_avg_pool2d
embedding layer_norm group_norm unfold"""


def short_name(name):
    return name.rpartition(".")[2].strip("_").removeprefix("native_")


class BeyondACaseError(Exception):
    """A value that a case file has no way to hold."""


def plain(value, parameter):
    if isinstance(value, list):
        return tuple(plain(item, parameter) for item in value)
    if isinstance(value, torch.Tensor):
        if dtype_name(value.dtype) not in DTYPES or value.layout != torch.strided:
            raise BeyondACaseError
        copy = from_torch(value.detach())
        spec = Spec(copy.dtype, copy.shape, value.stride(), value.storage_offset())
        return Tensor(spec, copy.data)
    if isinstance(value, torch.dtype | torch.memory_format | torch.layout | torch.device):
        name = str(value).removeprefix("torch.")
        if name not in (*DTYPES, "cpu", "strided") and parameter.type != "MemoryFormat":
            raise BeyondACaseError
        return name
    # Python's `x + 1` reaches `add.Tensor` with a number.
    if isinstance(value, complex) or (parameter.type == "Tensor" and value is not None):
        raise BeyondACaseError
    return value


def outline(value):
    if isinstance(value, list | tuple):
        return tuple(map(outline, value))
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        return value.dtype, value.shape, value.stride(), value.storage_offset()
    return value.layout if isinstance(value, torch.Tensor) else repr(value)


class Recorder(TorchDispatchMode):
    """Keeps each distinct call to an op that we have a record for, if eager accepted it."""

    def __init__(self):
        super().__init__()
        self.cases = collections.defaultdict(dict)
        self.beyond = 0
        self._seen = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        # Most calls repeat an earlier one's structure, and need not be copied.
        key = (function, outline(args), outline(list((kwargs or {}).items())))
        op = None if key in self._seen else all_ops().get(str(function))
        case = self._case(op, args, kwargs or {})
        result = function(*args, **(kwargs or {}))
        self._seen.add(key)
        if case:
            self.cases[case.op].setdefault(repr(structure_of(case.calls[0])), case)
        return result

    def _case(self, op, args, kwargs):
        if op is None:
            return None
        parameters = {parameter.name: parameter for parameter in op.schema.parameters}
        given = dict(zip(parameters, args, strict=False)) | kwargs
        try:
            converted = {name: plain(value, parameters[name]) for name, value in given.items()}
        except BeyondACaseError:
            self.beyond += 1
            return None
        for name in op.schema.outs:
            twins = [other for other in given if given[other] is given[name] and other != name]
            converted[name] = Alias(twins[0]) if twins else converted[name]
        return Case(op.name, (op.schema.with_defaults(converted),))


def run_samples(info, recorder):
    # Ops that are composed of others reach the recorder only as those, unless autograd is off.
    for dtype in sorted(info.supported_dtypes("cpu") & set(TORCH_DTYPES.values()), key=str):
        for sample in info.sample_inputs("cpu", dtype):
            with torch.inference_mode(short_name(info.name) in COMPOSITE.split()), recorder:
                info(sample.input, *sample.args, **sample.kwargs)
    if short_name(info.name) in DIFFERENTIATED.split():
        for sample in info.sample_inputs("cpu", torch.float32, requires_grad=True):
            result = info(sample.input, *sample.args, **sample.kwargs)
            total = (result[0] if isinstance(result, tuple) else result).sum()
            with recorder:
                total.backward()


COMPOSITE = """linear avg_pool1d adaptive_avg_pool1d rms_norm scaled_dot_product_attention
cross_entropy"""


@pytest.fixture(scope="module")
def samples():
    from torch.testing._internal.common_methods_invocations import op_db

    ours = {short_name(name.rpartition(".")[0]) for name in all_ops()}
    ours |= set(map(short_name, FRONT_ENDS.split()))
    recorder = Recorder()
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        for info in op_db:
            if short_name(info.name) in ours and not info.name.startswith(("masked.", "sparse.")):
                run_samples(info, recorder)
    return recorder


def is_recorded(runner, known, op, failure):
    """Whether a record's site, rule, output, route, dtypes and error limit cover the failure."""
    symptom = failure.symptom
    # Eager accepted the sample, so calling it illegal is our mistake, whatever is recorded.
    if (symptom.path, symptom.kind) == ("eager", "accepts-invalid"):
        return False
    witnesses = known.witnesses(runner, op, symptom.key)
    return any(witness.record.explains(failure.occurrence) for witness in witnesses)


def test_every_sample_passes_or_shows_a_defect_that_the_corpus_records(pytorch, samples):
    known = KnownDefects.listed_in(list_corpus(CORPUS), pytorch.target.environment, all_ops())
    unexplained, compared = {}, collections.Counter()
    for name, cases in samples.cases.items():
        op, structures = all_ops()[name], [[case] for case in cases.values()]
        verdicts = pytorch.run_all(op.spec, structures)
        for (case,), (verdict,) in zip(structures, verdicts, strict=True):
            compared[name] += verdict.compared
            for problem in verdict.problems:
                if not is_recorded(pytorch, known, op, Candidate.of(op, case, problem)):
                    unexplained.setdefault(
                        problem.symptom, (problem.detail, structure_of(case.first_call))
                    )
    total = sum(map(len, samples.cases.values()))
    print(
        f"{total} calls, {compared.total()} compared, {len(+compared)} ops, {samples.beyond} beyond"
    )
    assert not unexplained, "\n".join(map(str, unexplained.items()))
    assert len(+compared) > 190
