"""What is learned from one example and its reference, and that draws and shrinking keep to it."""

import itertools
import random
from types import SimpleNamespace

import pytest
import torch
from torch import randint, randn
from torch.nn import functional

from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.strategies.tensors import split_payloads
from opwitness.fuzz.ops.declared.kernels import declaration
from opwitness.fuzz.ops.declared.records import REFERENCES
from opwitness.fuzz.ops.inferred.size_draws import draw_sizes
from opwitness.fuzz.ops.inferred.sizes import FreeSize, Relations, smaller_sizes
from opwitness.model.problem import Verdict
from opwitness.oracles.pytorch.real_calls import call_real
from opwitness.oracles.targets.pytorch import as_asked


def ask(op_spec, args):
    return call_real(as_asked(REFERENCES[op_spec.schema.op], args), op_spec.schema, args)


def learned(reference, *example):
    op = declaration(reference, reference, examples=[example]).record
    return op, " ".join(op.learn(SimpleNamespace(answer=ask, kernel_verdict=lambda *_: Verdict())))


def attention(q, k, v, mask):
    k, v = (each.repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    return (q @ k.transpose(-1, -2) + mask).softmax(-1) @ v


def dequantized(codes, scales, group_size):
    return codes * scales.repeat_interleave(group_size, 1)[:, : codes.shape[1]]


def segment_sums(values, offsets):
    ends = offsets.tolist()
    return torch.stack([values[a:b].sum(0) for a, b in itertools.pairwise(ends)])


def masked_mean(x, lengths):
    return (x * (torch.arange(x.shape[1]) < lengths[:, None])).sum(1) / lengths


def looked_up(codes, table):
    return table[codes.long()]


def row_by_row(x, y):
    return torch.stack([x[row] * y[row] for row in range(len(x))])


def loss(logits, labels, reduction="mean"):
    return functional.cross_entropy(logits, labels, reduction=reduction)


def stored(cache, keys, slots):
    cache[slots[slots >= 0]] = keys[slots >= 0]


def spectrum(wave, window, n_fft):
    return wave.stft(n_fft, 1, len(window), window, center=False, return_complex=True).abs()


def gated(x):
    return x[:, : x.shape[1] // 2] * x[:, x.shape[1] // 2 :]


def tuned(x, block):
    return torch.cat([part * 2 for part in x.split(block)])


torch.manual_seed(0)
CODES = randint(-127, 128, (3, 64), dtype=torch.int8)
EXAMPLES = [
    (
        attention,
        (randn(2, 8, 16, 16), randn(2, 2, 16, 16), randn(2, 2, 16, 16), randn(16, 16)),
        ["q[a, c*b, d, e], k[a, c, f, e], v[a, c, f, g], mask[d, f]"],
    ),
    (
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v),
        tuple(randn(3, 1, 2, 40, 16)),
        ["q[a, b, c, d], k[a, b, e, d], v[a, b, e, f]"],
    ),
    (dequantized, (CODES, randn(3, 2), 32), ["codes[a, 8*b*c or less]", "codes holds any values"]),
    (segment_sums, (randn(12, 5), torch.tensor([0, 4, 9, 12])), ["offsets[c+1]", "from 0 to a"]),
    (masked_mean, (randn(4, 16), torch.tensor([9, 3, 12, 5])), ["lengths is from 1 up to b"]),
    (
        looked_up,
        (randint(256, (40,), dtype=torch.uint8), randn(256).sort().values),
        ["table[256]", "table keeps its values"],
    ),
    (lambda x, y: x + y, (randn(1, 1, 8), randn(1, 1, 8)), ["x[a, b, c], y[a, b, c]"]),
    (row_by_row, (randn(8, 8), randn(8, 8)), ["x[a, b], y[a, b]"]),
    (
        loss,
        (randn(16, 100), randint(100, (16,))),
        ["from 0 to below b, or -100", "reduction among 'mean', 'none', 'sum'"],
    ),
    (
        lambda x, target, mask: x * target * mask,
        (randn(4, 16), *randint(2, (2, 4, 16)).float()),
        ["target is from 0 to 1; mask holds only the example's few values"],
    ),
    (stored, (randn(32, 8), randn(6, 8), torch.arange(6) * 5), ["from 0 to below a, or -1"]),
    (lambda x, ids: x[ids], (randn(32, 8), torch.arange(6) * 5), ["from 0 to below a."]),
    (spectrum, (randn(200), randn(16), 16), ["wave[a+b+c-2], window[b], n_fft=b+c-1"]),
    (
        lambda x, w: functional.conv1d(x, w, padding=1),
        (randn(2, 4, 13), randn(5, 4, 3)),
        ["x[a, b, c+d-1], w[e, b, d+2]", "Other shapes: w[e, b, d]."],
    ),
    (
        lambda table, ids, offsets: functional.embedding_bag(ids, table, offsets),
        (randn(50, 16), randint(50, (20,)), torch.tensor([0, 3, 9, 14])),
        ["table[a, b], ids[c], offsets[d]", "offsets from 0 up to c"],
    ),
    (gated, (randn(4, 64),), ["x[a, 2*b]"]),
    (lambda x, k: x.topk(k), (randn(8, 64), 4), ["x[a, b+c-1], k=", "x 3-D"]),
    (lambda x: x.softmax(1), (randn(4, 6),), ["Held fixed: the ranks"]),
    (tuned, (randn(64), 16), ["Held fixed: block=16"]),
    (torch.nn.Conv2d(16, 8, 3), (randn(4, 16, 16, 16),), ["[a, 16, b+2, c+2]", "fixed: float32"]),
    (torch.nn.LayerNorm(8), (randn(4, 8),), ["all 0 or all 1, and pass: weight and bias"]),
    (lambda x, bias=None: -x, (randn(4, 8),), ["since no example gives one: bias."]),
    (torch.matmul, (randn(2048, 2048), randn(2048, 2048)), ["arg0[a, b], arg1[b, c]"]),
]


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize(("reference", "example", "phrases"), EXAMPLES)
def test_draws_keep_what_was_learned(reference, example, phrases):
    op, said = learned(reference, *example)
    assert [each for each in phrases if each not in said] == [], said
    source = random.Random(0)
    calls = [split_payloads(op.draw(RandomDraw(source, 1)), 1)[0] for _ in range(30)]
    assert sum(ask(op.spec, args).ok for args in calls) >= 28
    assert all(map(op.draw.admits, calls))
    assert len({repr([getattr(each, "shape", 0) for each in c.values()]) for c in calls}) > 8


def test_an_edit_that_leaves_the_example_is_not_admitted():
    op, _ = learned(looked_up, randint(9, (40,), dtype=torch.uint8), randn(256).sort().values)
    args = op.draw.examples[0].args
    admits, table = op.edit_filter(args), args["table"]
    assert admits(args | {"codes": type(table).of([8], "uint8")})
    assert not admits(args | {"table": type(table).of(table.array[:9], "float32")})
    assert not admits(args | {"table": type(table).of(table.array * 0, "float32")})
    assert not admits(args | {"codes": args["codes"].astype("float32")})


def test_solving_inverts_any_relations():
    source, slots = random.Random(0), [("x", dim) for dim in range(6)]
    for _ in range(300):
        # Each free size has a slot of its own, and may share two others.
        shared = [tuple(source.sample(slots[3:], source.randint(0, 2))) for _ in range(3)]
        free = tuple(
            FreeSize(**{source.choice(("adds", "scales")): (slot, *others)})
            for slot, others in zip(slots, shared, strict=False)
        )
        relations = Relations({slot: source.randint(1, 4) for slot in slots}, free)
        values = [source.randint(1, 9) for _ in free]
        sizes = relations.at(values)
        assert relations.solve(sizes) == values
        assert relations.solve(sizes | {slots[5]: sizes[slots[5]] + 1}) != values


def test_a_large_call_is_scaled_down_with_its_equal_sizes_equal():
    shapes = [(4096, 64, 3), (64, 393216)]
    ways = list(smaller_sizes(shapes, 1 << 20))
    assert ways[0] == {64: 8, 4096: 12, 393216: 16}
    assert any(64 not in way for way in ways) and not any(3 in way for way in ways)


def test_no_size_is_drawn_below_0():
    free = (FreeSize(adds=(("x", 0), ("y", 0))), FreeSize(adds=(("x", 0), ("z", 0))))
    relations, source = Relations({("x", 0): 1, ("y", 0): 1, ("z", 0): 1}, free), random.Random(0)
    draws = (draw_sizes(RandomDraw(source, 1), relations, None, len) for _ in range(20_000))
    assert min(min(sizes.values()) for sizes in draws) == 0


def test_an_example_with_another_dtype_option_is_varied_too():
    def scaled(x, dtype):
        return (x * 2).to(dtype)

    examples = [(randn(4, 6), dtype) for dtype in (torch.float32, torch.float16)]
    op = declaration(scaled, scaled, examples=examples).record
    op.learn(SimpleNamespace(answer=ask, kernel_verdict=lambda *_: Verdict()))
    source = random.Random(0)
    calls = [split_payloads(op.draw(RandomDraw(source, 1)), 1)[0] for _ in range(30)]
    assert ("float32", "float16") in {(args["x"].dtype, args["dtype"]) for args in calls}
