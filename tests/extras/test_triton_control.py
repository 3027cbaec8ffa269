"""The interpreter's arguments, calls, branches and loops, and programs that take other paths."""

import random
from typing import NamedTuple

import pytest
import torch
from triton_support import (
    assert_same,
    floats,
    internals,
    ints,
    jit,
    kernel_of,
    run,
    tl,
    triton,
    whole_numbers,
)

pytestmark = pytest.mark.extras


class Strided(NamedTuple):
    pointer: object
    stride: object


@jit
def scaled(x, by: tl.constexpr = 3):
    return x * by


def twice(n):
    return 2 * n


def results(body, programs, **names):
    """What `body` leaves in `result`, for each `pid`."""
    lines = "\n".join(
        ["        pid = tl.program_id(0)", body, "        tl.store(out + pid, result)"]
    )
    out = torch.zeros(programs, dtype=torch.int64)
    run(kernel_of("out", lines, **names), out, grid=(programs,))
    return out.tolist()


def test_tuples_constants_and_functions_are_arguments():
    @jit
    def kernel(out, source, terms, SHAPE: tl.constexpr, FUNCTION: tl.constexpr, bias):
        i = tl.arange(0, SHAPE[0])
        again = Strided(source.pointer + 1, stride=source.stride)
        total = FUNCTION(tl.load(again.pointer + i * again.stride)) + scaled(by=2, x=terms[1][0])
        for at in tl.static_range(len(terms[0])):
            total += tl.load(terms[0][at] + i)
        if bias is not None:
            total += bias
        first, _ = [each + 1 for each in (total, i)]
        tl.store(out + i, first)

    x, out = torch.arange(8.0), torch.zeros(4)
    for bias in (None, 0.5):
        run(kernel, out, Strided(x, 2), ((x, x[4:]), (7, 1)), (4,), scaled, bias)
        assert_same(out, x[1::2] * 3 + 14 + x[:4] + x[4:] + 1 + (bias or 0))


@pytest.mark.parametrize(
    ("number", "dtype"),
    [
        *[(True, "int1"), (-(2**31), "int32"), (2**31, "int64"), (2**63 + 2**20, "uint64")],
        (0.5, "float32"),
    ],
)
def test_a_number_has_the_type_that_its_size_needs(number, dtype):
    out = floats(0).double()
    body = f"tl.static_assert(n.dtype == tl.{dtype})\ntl.store(out, n)"
    run(kernel_of("out, n", body), out, number)
    assert out.item() == number


def test_an_annotation_gives_an_argument_its_type():
    @jit
    def kernel(out, x: tl.float64, n: tl.int64):
        tl.store(out, x)
        tl.store(out + 1, n * n)

    out = floats(0, 0).double()
    run(kernel, out, 0.1, 2**20)
    assert out.tolist() == [0.1, 2**40]


def test_each_program_knows_its_place_in_the_grid():
    body = """
        x, y, z = tl.program_id(0), tl.program_id(1), tl.program_id(2)
        at = (x * tl.num_programs(1) + y) * tl.num_programs(2) + z
        tl.store(out + at, x * 100 + y * 10 + z)"""
    out = torch.zeros(24).int()
    run(kernel_of("out", body), out, grid=(2, 3, 4))
    assert out.tolist() == [int(f"{x}{y}{z}") for x in "01" for y in "012" for z in "0123"]


@pytest.mark.parametrize(
    "bounds",
    ["pid", "pid, 7", "1, 9, pid + 1", "pid, -1, -1", "9, pid, -3", "-pid, pid, 2", "5, 5", "3, 0"],
)
@pytest.mark.parametrize("kind", ["range", "tl.range"])
def test_loops_take_pythons_steps(kind, bounds):
    body = f"""
        result = tl.zeros((), tl.int64)
        for i in {kind}({bounds}):
            result = result * 3 + i + 1"""
    steps = [eval(f"range({bounds})", {"pid": pid}) for pid in range(9)]
    expected = [sum((i + 1) * 3**at for at, i in enumerate(each[::-1])) for each in steps]
    assert results(body, 9) == expected


def test_a_computed_step_does_not_count_down():
    body = """
        result = 0
        for i in range(4, 0, -1 - pid):
            result += 1"""
    assert results(body, 2) == [0, 0]


def test_while_loops_of_differing_lengths():
    body = """
        n, result = pid + 1, 0
        while n != 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            result += 1"""
    assert results(body, 9) == [0, 1, 7, 2, 5, 8, 16, 3, 19]


def test_a_loop_whose_condition_alone_makes_progress_ends():
    count = ints(0)
    run(kernel_of("count", "while tl.atomic_add(count, 1) < 99:\n    pass"), count)
    assert count.item() == 100


def test_block_pointers_and_tuples_are_carried_through_loops_and_branches():
    body = """
        pid = tl.program_id(0)
        block, state = tl.make_block_ptr(x, (16,), (1,), (0,), (4,), (0,)), (0, 0.0)
        while state[0] <= pid:
            state = state[0] + 1, state[1] + tl.sum(tl.load(block))
            if pid != 2:
                block = block.advance((4,))
        tl.store(out + pid, state[1])"""
    out = torch.zeros(4)
    run(kernel_of("out, x", body), out, torch.arange(16.0), grid=(4,))
    assert out.tolist() == [6, 28, 18, 120]


def test_aggregates_and_functions_of_constants():
    @tl.core._aggregate
    class Line:
        start: tl.tensor
        STEP: tl.constexpr

        @triton.constexpr_function
        def __init__(self, start, step):
            self.start, self.STEP = start, tl.constexpr(step)

        @jit
        def at(self, n):
            return self.start + n * self.STEP

    body = """
        result = Line(pid, twice(2)).at(3)"""
    assert results(body, 2, Line=Line, twice=triton.constexpr_function(twice)) == [12, 13]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("min(pid, 2, 5) + max(pid, 1)", [1, 2, 4, 5]),
        ("tl.cdiv(pid, 2)", [0, 1, 1, 2]),
        ("tl.swizzle2d(pid // 2, pid % 2, 2, 2, 2)[0]", [0, 1, 0, 1]),
        ("pid > 0 and not pid == 2 or False", [0, 1, 0, 1]),
        ("getattr(libdevice, 'popc')(pid)", [0, 1, 1, 2]),
        ("(tl.assume(pid >= 0), tl.device_print('pid', pid), pid)[2]", [0, 1, 2, 3]),
        ("pid + tl.target_info.cuda_capability_geq(8, 9)", [1, 2, 3, 4]),
    ],
)
def test_small_conveniences(text, expected):
    assert results(f"        result = {text}", 4) == expected


def test_a_return_ends_only_its_own_function_and_program():
    @jit
    def clipped(n):
        if n > 3:
            if n > 4:
                return n * 0
            return n * 10
        return n

    body = """
        result = clipped(pid) + 1
        if pid == 2:
            return"""
    assert results(body, 6, clipped=clipped) == [1, 2, 0, 4, 41, 1]


def test_constants_that_are_returned_by_choice_become_values():
    @jit
    def choose(n):
        if n == 0:
            return -7, 4
        return 7, 4

    body = """
        SIZE: tl.constexpr = 4
        result = choose(pid)[0] // 2 + choose(pid)[1].value // SIZE * choose(pid)[0].to(tl.int64)"""
    assert results(body, 2, choose=choose) == [-3 - 7, 3 + 7]


def test_a_name_of_one_branch_is_free_afterwards():
    body = """
        result = 0
        if pid == 0:
            SIZE: tl.constexpr = 2
            part = tl.arange(0, SIZE)
            result = tl.sum(part)
        SIZE: tl.constexpr = 4
        for i in range(2):
            part = tl.arange(0, SIZE)
            result += tl.sum(part)"""
    assert results(body, 2) == [13, 12]


@pytest.mark.parametrize("header", ["if tl.program_id(0) == 0", "for _ in range(2)"])
def test_an_argument_of_one_cannot_be_assigned_to(header):
    kernel, out = kernel_of("out, n", f"{header}:\n    n += 1\ntl.store(out, n)"), ints(0)
    run(kernel, out, 2)
    assert out.item() > 2
    with pytest.raises(internals.CompilationError):
        run(kernel, out, 1)


def test_what_programs_did_before_they_diverged_is_done_once():
    body = """
        pid = tl.program_id(0)
        tl.atomic_add(count, 1)
        tl.store(x + pid, tl.load(x + pid) + 1)
        for i in range(pid % 3):
            tl.store(x + pid, tl.load(x + pid) * 2)"""
    count, x = ints(0), torch.zeros(6)
    run(kernel_of("count, x", body), count, x, grid=(6,))
    assert (count.item(), x.tolist()) == (6, [1, 2, 4] * 2)


def test_assertions_hold_only_when_debugging():
    kernel, out = kernel_of("out, n", "assert n < 5, 'too many'\ntl.store(out, n * n)"), ints(0)
    run(kernel, out, 2**16 + 1)
    assert out.item() == 2**17 + 1
    with pytest.raises(RuntimeError, match="too many"):
        run(kernel, out, 7, debug=True)
    with pytest.raises(RuntimeError, match="overflow"):
        run(kernel, out, -(2**16), debug=True)


SCALARS = ["pid", "s", "3", "tl.sum({b})", "tl.argmax({b}, 0)", "({s} + {s})", "({s} * 5 % 7)"]
SCALARS += ["({s} if pid % 2 == 0 else {s})", "tl.load(x + pid * 8)", "tl.load(x)"]
BLOCKS = [
    *["b", "i", "tl.load(x + pid * 8 + i, i < {s}, {s})", "tl.load(x + i)", "({b} * {s})"],
    *["({b} - {b})", "tl.where({b} > {s}, {b}, {b})", "tl.cumsum({b}, 0)", "tl.flip({b}, 0)"],
    *["tl.gather({b}, {b} & 7, 0)", "tl.histogram({b} & 7, 8)", "tl.load(out + pid * 8 + i)"],
    *["tl.max({b}[:, None] ^ {b}[None, :], 0)", "{b}.reshape(2, 4).T.reshape(8)"],
    *["(tl.zeros((8,), tl.int32) + {s})", "tl.split(tl.join({b}, {b}))[1]"],
]


def expression(chance, forms, depth=2):
    first, *rest = chance.choice(forms if depth else forms[:2]).split("{")
    parts = [
        expression(chance, BLOCKS if a[0] == "b" else SCALARS, depth - 1) + a[2:] for a in rest
    ]
    return first + "".join(parts)


def statements(chance, depth):
    for _ in range(chance.randint(2, 3)):
        scalar, block = expression(chance, SCALARS), expression(chance, BLOCKS)
        simple = [f"s += {scalar}", f"b += {block}", f"tl.atomic_add(total + ({block} & 3), s)"]
        simple.append(f"tl.store(out + pid * 8 + i, {block}, i != {scalar})")
        headers = [f"if (s + {scalar}) % 3 == 0:", f"for _ in range((pid + {scalar}) & 3):"]
        yield (line := chance.choice(simple + headers * 2 * bool(depth)))
        if line in headers:
            yield from (f"    {each}" for each in statements(chance, depth - 1))


@pytest.mark.parametrize("seed", range(30))
def test_programs_in_step_give_what_they_give_one_at_a_time(seed):
    lines = ["pid, i = first + tl.program_id(0), tl.arange(0, 8)", "s, b = 2, i"]
    lines += [*statements(random.Random(seed), 2), "tl.store(last + pid * 8 + i, b + s)"]
    kernel = kernel_of("x, out, last, total, first", "\n".join(lines))
    x = whole_numbers(6, 8, dtype=torch.int32, seed=seed)
    together, apart = torch.zeros(2, 3, 6, 8).int()
    run(kernel, x, *together, 0, grid=(6,))
    for first in range(6):
        run(kernel, x, *apart, first)
    assert together.any() and together.tolist() == apart.tolist(), kernel.src
