"""`opwitness.check`, as a test would call it."""

import os
import re
from pathlib import Path

import pytest
import torch

import opwitness
from opwitness.fuzz.ops.registry import all_ops

X = torch.linspace(-2, 2, 24).view(4, 6)


def double(x):
    return x * 2


def failure(kernel, reference=double, **options):
    options = {"examples": [(X,)], "time": 30, "seed": 1} | options
    with pytest.raises(opwitness.ConformanceError) as caught:
        opwitness.check(kernel, reference=reference, **options)
    return caught.value


def test_the_readmes_example_finds_its_slip():
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    source = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    assert len([line for line in source.splitlines() if line]) == 5
    with pytest.raises(opwitness.ConformanceError, match="is nan; expected") as caught:
        exec(source, {})
    assert caught.value.kinds == (("kernel", "value"),)
    assert caught.value.witnesses[0]["x"].numel() == 1


def test_a_right_kernel_passes_and_says_what_was_covered(capfd):
    def kernel(x):
        assert x.dtype == torch.float32
        return (x + x).t().contiguous().t()

    result = opwitness.check(kernel, reference=double, examples=[(X,)], time=1, seed=1)
    assert result.judged and "Sizes: x[a, b]" in result.summary
    assert "The kernel declined" in result.summary and result.summary in capfd.readouterr().err
    assert "user.kernel.default" not in all_ops()


@pytest.mark.thorough
def test_a_crash_fails_only_the_check():
    error = failure(lambda x: os.abort() if x.shape[-1] > 6 else x * 2)
    assert error.kinds == (("kernel", "crash"),) and error.witnesses[0]["x"].numel() == 7


@pytest.mark.thorough
def test_a_slip_that_needs_an_infinity_beside_a_mask_is_described():
    def reference(x, mask):
        return x.masked_fill(mask, 0)

    error = failure(lambda x, mask: x * ~mask, reference, examples=[(X, X > 0)], time=6)
    assert set(error.kinds) == {("kernel", "value")} and error.witnesses[0]["mask"].all()


@pytest.mark.thorough
def test_a_witness_keeps_its_table_and_its_block_size():
    def reference(codes, scales, table, blocksize):
        return (table[codes.long()].view(-1, blocksize) * scales[:, None]).flatten()

    def kernel(codes, scales, table, blocksize):
        return reference(codes, scales.abs(), table, blocksize)

    table, codes = torch.linspace(-1, 1, 256), (torch.arange(4096) % 251).to(torch.uint8)
    (witness, *_) = failure(
        kernel, reference, examples=[(codes, torch.rand(64), table, 64)]
    ).witnesses
    assert witness["table"].equal(table) and witness["blocksize"] == 64
    assert (witness["codes"].dtype, witness["codes"].shape) == (torch.uint8, (64,))


@pytest.mark.thorough
def test_a_witness_is_a_call_that_calls_could_draw():
    def calls(draw):
        rows, half = draw.size(empty=False), draw.size(empty=False)
        return {
            "x": draw.tensor(torch.float32, [rows, 2 * half]),
            "scale": draw.tensor(torch.float32, [2 * half], low=3, high=5),
            "mode": draw.pick(4, 8),
        }

    def reference(x, scale, mode):
        return x * scale * mode

    error = failure(
        lambda x, scale, mode: x.abs() * scale * mode, reference, examples=(), calls=calls
    )
    x, scale, mode = error.witnesses[0].values()
    assert x.shape == (1, 2) and mode in (4, 8) and ((scale >= 3) & (scale <= 5)).all()


@pytest.mark.thorough
def test_calls_may_compute_a_tensor_from_its_draws():
    def calls(draw):
        x = draw.tensor(torch.float32, [draw.size(empty=False)], low=-9, high=9)
        return {"x": x, "top": x.max()}

    def reference(x, top):
        return x - top

    options = {"reference": reference, "calls": calls, "seed": 1}
    assert opwitness.check(lambda x, top: x - x.max(), time=2, **options).judged
    x, top = failure(lambda x, top: x - x[0], examples=(), time=6, **options).witnesses[0].values()
    assert top == x.max() and len(x) == 2


@pytest.mark.thorough
def test_an_argument_that_the_reference_writes_is_compared():
    def reference(total, x):
        total += x

    error = failure(
        lambda total, x: total.copy_(x) is None or None, reference, examples=[(X * 0, X)]
    )
    assert "total at [0] is" in str(error)


@pytest.mark.thorough
def test_a_defect_in_the_reference_is_called_that():
    def naive(x):
        return x.exp() / x.exp().sum(-1, keepdim=True)

    options = {"examples": [(X,)], "time": 12, "seed": 1, "supports": "float32"}
    summary = opwitness.check(lambda x: x.softmax(-1), reference=naive, **options).summary
    assert "reference value in user.kernel.default" in summary and "PyTorch" not in summary


@pytest.mark.thorough
def test_a_contract_excuses_its_error_and_no_more():
    def rough(x):
        return x * 2.001

    contract = {"rtol": 1e-3, "range": [-100, 100]}
    opwitness.check(rough, reference=double, examples=[(X,)], contract=contract, time=2, seed=1)
    assert failure(lambda x: x * 3, contract=contract).kinds == (("kernel", "value"),)
    assert "rtol" in str(failure(rough, time=6))


def declines(x):
    raise NotImplementedError


@pytest.mark.parametrize(
    ("kernel", "reference", "cause"),
    [(declines, double, "declined every case"), (double, torch.rand_like, "values are random")],
)
def test_a_check_that_compared_nothing_fails(kernel, reference, cause):
    error = failure(kernel, reference, time=0.5)
    assert isinstance(error, opwitness.OpwitnessError)
    assert re.match(f"nothing was compared, since .*{cause}", str(error))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"reference": lambda x: x @ x}, r"reference fails on examples\[0\]: .*test_check.py:\d+"),
        (
            {"kernel": lambda x, w: x},
            r"kernel takes \(x, w\), but the reference is called with \(x",
        ),
        ({"examples": [(X, X)]}, r"reference takes \(x\), which does not fit an example"),
        ({"examples": []}, "give `examples="),
        ({"examples": [({},)], "reference": lambda x: X}, "x is a dict"),
        ({"reference": lambda x: {"y": x}}, "the reference returns a dict"),
        ({"reference": lambda x: None}, "returns nothing and writes no argument"),
        ({"contract": {"rtoll": 0.1}}, "rtoll.*did you mean 'rtol'"),
        ({"contract": {"overwrites": ["y"]}}, "no input tensor named 'y'"),
        ({"calls": lambda draw: 1 / 0}, "`calls` raised ZeroDivisionError"),
        ({"name": "a b"}, "name must be made of letters"),
        ({"time": 0}, "time must be a positive number"),
        ({"device": 0}, "device must be a name"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    options = {"kernel": double, "reference": double, "examples": [(X,)]} | options
    with pytest.raises(opwitness.OpwitnessError, match=cause):
        opwitness.check(options.pop("kernel"), **options)
