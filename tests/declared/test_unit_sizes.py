"""What a dimension that is 1 in the example may become."""

import random
from types import SimpleNamespace

import pytest
import torch
from torch import randn

from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.strategies.tensors import split_payloads
from opwitness.fuzz.ops.declared.kernels import declaration
from opwitness.fuzz.ops.inferred.learning.questions import are_alike
from opwitness.model.problem import Verdict
from opwitness.oracles.pytorch.real_calls import call_real
from opwitness.oracles.targets.pytorch import as_asked


def learned(kernel, reference, *example):
    """What is said of other shapes, and the shapes of some draws, which must all be legal."""
    op = declaration(kernel, reference, examples=[example]).record

    def answer(op_spec, args):
        return call_real(as_asked(reference, args), op_spec.schema, args)

    def kernel_verdict(op_spec, args):
        own = call_real(kernel, op_spec.schema, args)
        return Verdict(unsupported=not own.ok, compared=are_alike(own, answer(op_spec, args)))

    said = op.learn(SimpleNamespace(answer=answer, kernel_verdict=kernel_verdict))
    source = random.Random(0)
    calls = [split_payloads(op.draw(RandomDraw(source, 1)), 1)[0] for _ in range(60)]
    assert sum(answer(op.spec, args).ok for args in calls) >= 57
    assert all(op.edit_filter(calls[0])(args) for args in calls)
    shapes = [[each.shape for each in args.values()] for args in calls]
    return " ".join(line for line in said if line.startswith("Other shapes")), shapes


def shifted(x, bias):
    return x + bias


def scores(q, k):
    return q @ k.repeat_interleave(q.shape[0] // k.shape[0], 0).mT


def test_a_kernel_that_broadcasts_gets_every_broadcast():
    said, shapes = learned(shifted, shifted, randn(4, 6), randn(1, 6))
    assert said == "Other shapes: bias[a, b]; bias[a, 1]; bias[1, 1]."
    assert any(len(x) == 2 and min(x) > 1 and bias == (x[0], 1) for x, bias in shapes)


@pytest.mark.parametrize("kernel", [lambda x, b: x + b[0], lambda x, b: x + b.view(x.shape[1])])
def test_a_kernel_that_is_written_for_one_broadcast_gets_only_that(kernel):
    said, shapes = learned(kernel, shifted, randn(4, 6), randn(1, 6))
    assert not said and {bias[0] for _, bias in shapes} == {1}


def test_a_broadcast_that_the_kernel_refuses_is_left_out():
    def kernel(x, bias):
        return x + bias.view(-1, x.shape[1])

    assert learned(kernel, shifted, randn(4, 6), randn(1, 6))[0] == "Other shapes: bias[a, b]."


def test_operands_of_one_shape_keep_one_shape():
    def rotated(x, cos, sin):
        return x * cos + x.flip(-1) * sin

    said, shapes = learned(rotated, rotated, randn(4, 6), *randn(2, 1, 6))
    assert "cos[a, 1], sin[a, 1]" in said and all(cos == sin for _, cos, sin in shapes)


def test_one_group_becomes_several():
    said, shapes = learned(scores, scores, randn(4, 5, 6), randn(1, 3, 6))
    assert "q[a*e, b, c], k[e, d, c]" in said
    assert any(len(q) == 3 and q[0] > k[0] > 1 for q, k in shapes)


def test_a_dimension_that_the_reference_squeezes_stays_1():
    def reference(x, scale):
        return torch.einsum("ab,a->ab", x, scale.view(len(x)))

    assert not learned(reference, reference, randn(4, 6), randn(4, 1))[0]
