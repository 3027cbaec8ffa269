"""Which of a kernel's exceptions decline a call, and how its limits on sizes are learned."""

import random
from types import SimpleNamespace

import pytest
import torch

from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.strategies.tensors import split_payloads
from opwitness.fuzz.ops.declared.declining import call_kernel, outline_of
from opwitness.fuzz.ops.declared.kernels import declaration
from opwitness.fuzz.ops.declared.records import REFERENCES
from opwitness.model.problem import Verdict
from opwitness.oracles.pytorch.real_calls import call_real

EXAMPLE = torch.ones(4, 6)


def asserts(x):
    assert x is None


def raises(x):
    raise RuntimeError("no")


def breaks(x):
    return x.view(7, 11)


@pytest.mark.parametrize(
    ("kernel", "x", "expected"),
    [
        (asserts, EXAMPLE * 2, AssertionError),
        (asserts, torch.ones(4, 7), NotImplementedError),
        (raises, torch.ones(4, 7), RuntimeError),
        (raises, EXAMPLE.t(), NotImplementedError),
        (breaks, torch.ones(4, 7), RuntimeError),
        (breaks, EXAMPLE.t(), RuntimeError),
        (breaks, EXAMPLE.half(), NotImplementedError),
        (breaks, EXAMPLE[0], NotImplementedError),
        (breaks, EXAMPLE[:0], NotImplementedError),
    ],
)
def test_only_a_call_unlike_the_example_may_be_declined(kernel, x, expected):
    with pytest.raises(expected) as caught:
        call_kernel(kernel, [outline_of([EXAMPLE])], x)
    assert caught.type is expected


def test_a_call_that_the_user_drew_is_declined_only_for_its_layout():
    with pytest.raises(AssertionError):
        call_kernel(asserts, None, EXAMPLE.half())
    with pytest.raises(NotImplementedError):
        call_kernel(asserts, None, EXAMPLE.t())


@pytest.mark.parametrize(
    ("takes", "phrase"),
    [
        (lambda rows, width: width % 32 == 0, "b from 32 in steps of 32"),
        (lambda rows, width: width in (16, 64, 128), "b among 16, 64, 128"),
        (lambda rows, width: rows == width, "x[a, a]"),
    ],
)
def test_draws_keep_to_the_sizes_that_a_kernel_takes(takes, phrase):
    def reference(x):
        return x.softmax(1)

    def kernel_verdict(op_spec, args):
        return Verdict(unsupported=not takes(*args["x"].shape))

    def answer(op_spec, args):
        return call_real(REFERENCES[op_spec.schema.op], op_spec.schema, plain(args))

    def plain(args):
        return {name: args[name] for name in op.spec.schema.names}

    op = declaration(reference, reference, examples=[(torch.ones(64, 64),)]).record
    oracle = SimpleNamespace(answer=answer, kernel_verdict=kernel_verdict)
    assert phrase in " ".join(op.learn(oracle))
    source = random.Random(0)
    shapes = [split_payloads(op.draw(RandomDraw(source, 1)), 1)[0]["x"].shape for _ in range(40)]
    assert sum(takes(*shape) for shape in shapes) >= 32 and len(set(shapes)) > 4
