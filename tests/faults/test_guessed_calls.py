"""Calls that are guessed from a schema are ones that the op could mean."""

import random
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.strategies.tensors import split_payloads
from opwitness.fuzz.ops.inferred.guesses import guess
from opwitness.fuzz.ops.inferred.guessing.learning import learn
from opwitness.fuzz.ops.inferred.guessing.probes import Prober
from opwitness.model.outcome import SKIPPED, Outcome
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.pytorch.internals import parse_schema
from opwitness.oracles.pytorch.real_calls import call_real
from support import read_run, tensor


def families_of(text, eager, fake=None):
    """Learn an op in this process. Its fake runs on real tensors, which is quicker."""
    schema = parse_schema(text)
    ask_fake = partial(call_real, fake, schema) if fake else lambda _: SKIPPED
    return learn(
        Prober(OpSpec(schema, (), lambda _: ()), partial(call_real, eager, schema), ask_fake)
    )


def calls_of(families, count=150):
    source = random.Random(0)
    draws = (source.choice(families).draw(RandomDraw(source, 1)) for _ in range(count))
    return [split_payloads(args, 1)[0] for args in draws]


def values_of(calls, name):
    return {call[name] for call in calls}


def test_sizes_are_positive_and_blocks_are_powers_of_two():
    schema = parse_schema("t::f(Tensor x, int blocksize, int num_heads, float eps) -> Tensor")
    source = random.Random(0)
    calls = [guess(schema, RandomDraw(source, 1)) for _ in range(100)]
    assert {32, 64} < values_of(calls, "blocksize") <= {2**power for power in range(1, 13)}
    assert min(values_of(calls, "num_heads")) == 1
    assert all(0 < eps < 0.01 for eps in values_of(calls, "eps"))


def test_a_word_that_the_op_does_not_check_comes_from_its_source():
    def unchecked_word(x, scheme):
        return x * 2 if scheme in ("e2m1", "e3m0") else x + 0

    families = families_of("t::unchecked_word(Tensor x, str scheme) -> Tensor", unchecked_word)
    assert values_of(calls_of(families), "scheme") == {"e2m1", "e3m0"}


def test_words_are_taken_from_a_refusal():
    known = str.split("amin amax")

    def eager(x, how):
        torch._check(how in known, lambda: f"how must be one of {', '.join(known)}")
        return x + 0

    families = families_of("t::f(Tensor x, str how) -> Tensor", eager)
    assert values_of(calls_of(families), "how") == set(known)


def test_tensors_get_their_own_ranks_dtypes_and_fixed_widths():
    def eager(image, spans, tags):
        torch._check(image.ndim == 4, lambda: "image must be 4D")
        torch._check(spans.ndim == 2 and spans.shape[1] == 6, lambda: "spans must be [K, 6]")
        torch._check(tags.dtype == torch.int8, lambda: "tags must be int8")
        torch._check(tags.shape == spans.shape[:1], lambda: "tags must be one for each span")
        return image + 0

    calls = calls_of(families_of("t::f(Tensor image, Tensor spans, Tensor tags) -> Tensor", eager))
    assert {(c["image"].ndim, c["spans"].shape[1:], c["tags"].dtype) for c in calls} == {
        (4, (6,), "int8")
    }
    assert len({call["spans"].shape[0] for call in calls}) > 3


def test_regions_lie_in_an_image_of_the_batch():
    def eager(x, rois):
        torch._check(x.ndim == 4 and rois.shape[1:] == (5,))
        return x + 0

    calls = calls_of(families_of("t::f(Tensor x, Tensor rois) -> Tensor", eager))
    rows = [(call["x"].shape[0], row) for call in calls for row in call["rois"].array]
    assert all(row[0] in range(images) and (row[1:3] <= row[3:]).all() for images, row in rows)
    assert any(row[0] for _, row in rows)


def test_a_matrix_and_its_bias_get_a_size_of_their_own():
    def eager(x, w, bias):
        torch._check(w.ndim == 2 and bias.shape == w.shape[:1])
        return x @ w.T + bias

    calls = calls_of(families_of("t::f(Tensor x, Tensor w, Tensor bias) -> Tensor", eager))
    assert any(c["bias"].numel not in c["x"].shape and c["x"].ndim == 3 for c in calls)


def test_a_count_gets_a_size_that_it_divides():
    def eager(x, num_heads):
        return x.unflatten(-1, (num_heads, -1)).sum(-1)

    calls = calls_of(families_of("t::f(Tensor x, int num_heads) -> Tensor", eager))
    assert {call["x"].shape[-1] % 2 for call in calls if call["num_heads"] == 2} == {0}


def test_what_only_the_fake_refuses_is_not_drawn_or_shrunk_to():
    def fake(x, y, block):
        torch._check(block in (32, 64))
        torch._check(x.dtype == y.dtype != torch.float64)
        return torch.empty_like(x)

    text = "t::f(Tensor x, Tensor y, int block) -> Tensor"
    families = families_of(text, lambda x, y, block: x * y, fake)
    calls = calls_of(families)
    assert values_of(calls, "block") == {32, 64}
    dtypes = {(call["x"].dtype, call["y"].dtype) for call in calls}
    assert ("float16", "float16") in dtypes
    assert all(x == y != "float64" for x, y in dtypes)
    assert all(call["y"].ndim <= call["x"].ndim for call in calls)  # The fake keeps x's shape.

    def is_admitted(args):
        return any(each.admits(args) for each in families)

    plain = {"x": tensor([1.0]), "y": tensor([1.0]), "block": 32}
    assert is_admitted(plain) and all(map(is_admitted, calls))
    assert not is_admitted(plain | {"block": 0})
    assert not is_admitted(plain | {"y": tensor([1.0], "float16")})


def test_a_fake_that_refuses_everything_is_still_tested():
    def fake(x):
        raise RuntimeError("not written yet")

    assert families_of("t::f(Tensor x) -> Tensor", lambda x: x + 0, fake)


def test_a_table_that_is_read_unchecked_is_long_enough_and_of_its_dtype():
    def eager(x, table):
        torch._check(x.dtype == torch.uint8)
        memory = table.flatten().view(torch.uint8).numpy().tobytes().ljust(1024, b"\x7f")
        return torch.tensor(np.frombuffer(memory[:1024], np.float32))[x.long()]

    (family,) = families_of("t::f(Tensor x, Tensor table) -> Tensor", eager)
    calls = calls_of([family])
    assert all(c["table"].dtype == "float32" and c["table"].numel >= 256 for c in calls)
    assert not family.admits(calls[0] | {"table": tensor(np.ones(6))})


def test_a_crash_on_an_ordinary_option_is_drawn_but_not_one_on_a_wild_guess():
    schema = parse_schema("t::f(Tensor x, bool fast, int code) -> Tensor")

    def eager(args):
        is_fatal = args["fast"] or args["code"] < 1
        return Outcome("crash") if is_fatal else Outcome("ok", (args["x"],))

    calls = calls_of(learn(Prober(OpSpec(schema, (), lambda _: ()), eager, lambda _: SKIPPED)))
    assert values_of(calls, "fast") == {False, True} and min(values_of(calls, "code")) == 1


@pytest.mark.thorough
def test_unchecked_arguments_give_no_finding_and_a_slip_behind_a_fixed_width_does(cli):
    Path("ops.py").write_text(
        """
import ctypes, torch
from torch import Tensor

@torch.library.custom_op("guessed::decode", mutates_args=())
def decode(x: Tensor, table: Tensor, blocksize: int, kind: str) -> Tensor:
    table = table.contiguous()
    memory = torch.tensor((ctypes.c_float * 256).from_address(table.data_ptr()))
    return memory[x.contiguous().long()] * (256 // blocksize if kind == "wide" else 1)

@decode.register_fake
def _(x, table, blocksize, kind):
    torch._check(x.dtype == torch.uint8, lambda: "x must be uint8")
    torch._check(kind in ("wide", "narrow"))
    return x.new_empty(x.shape, dtype=torch.float32)

@torch.library.custom_op("guessed::areas", mutates_args=())
def areas(x: Tensor, corners: Tensor) -> Tensor:
    torch._check(x.ndim == 4 and corners.shape[1:] == (4,) and corners.is_floating_point())
    return (corners[:, 2] * corners[:, 3]).contiguous()

areas.register_fake(lambda x, corners: corners.new_empty(x.shape[0]))
"""
    )
    flags = ("--target", "torch", "--import", "ops.py", "--seed", 1, "--out", "run")
    assert cli("fuzz", "guessed.*", "--cases", 300, *flags).code == 1
    run = read_run("run")
    assert {(f["op"], f["kind"]) for f in run["findings"]} == {("guessed.areas.default", "shape")}
    assert all(tally["compared"] > 200 for tally in run["ops"].values())
