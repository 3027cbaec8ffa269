"""Declares an int8 matrix product with int32 results."""

import torch

import opwitness


def reference(input, weight):
    return (input.long() @ weight.long().T).to(torch.int32)


def calls(draw):
    rows, depth, columns = draw.size(), draw.size(), draw.size()
    return {
        "input": draw.tensor(torch.int8, [rows, depth]),
        "weight": draw.tensor(torch.int8, [columns, depth]),
    }


opwitness.declare_op(
    "demo::dense_s8(Tensor input, Tensor weight) -> Tensor",
    calls=calls,
    reference=reference,
    compare="exact",
)
