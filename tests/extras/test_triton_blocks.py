"""The interpreter's operations on blocks and on memory, with several programs in step."""

import operator

import pytest
import torch
from triton_support import (
    INF,
    NAN,
    assert_same,
    check,
    floats,
    internals,
    ints,
    jit,
    kernel_of,
    launch_of,
    run,
    tl,
    whole_numbers,
)

import opwitness

pytestmark = pytest.mark.extras


@jit
def larger_with_index(a, i, b, j):
    if a > b or (a == b and i < j):
        return a, i
    return b, j


@jit
def greatest_common_divisor(a, b):
    while b != 0:
        a, b = b, a % b
    return a


@jit
def compose(a, b, c, d):
    return a * c, b * c + d


@jit
def last_nonzero(a, b):
    if b != 0:
        a = b
    return a


@jit
def sign_and_half(x, y):
    if x < y:
        return -1, x * 0.5
    return 1, y * 0.5


@jit
def double_both(a, b):
    return a * 2, b * 2


@pytest.mark.parametrize(
    "dtype", [torch.int8, torch.int64, torch.half, torch.bfloat16, torch.float]
)
@pytest.mark.parametrize("axis", [0, -1])
def test_reductions_and_scans(dtype, axis):
    x, at = whole_numbers(3, 4, 8, dtype=dtype), axis + (axis >= 0)
    for text, expected in {
        f"tl.sum(x, {axis})": x.sum(at),
        f"tl.sum(x, {axis}, keep_dims=True)": x.sum(at, keepdim=True),
        "tl.sum(x)": x.sum((1, 2)),
        f"tl.max(x, {axis})": x.amax(at),
        f"tl.min(x, {axis})": x.amin(at),
        f"tl.argmax(x, {axis})": x.argmax(at),
        f"tl.argmin(x, {axis})": x.argmin(at),
        f"tl.max(x, {axis}, return_indices=True)[0]": x.amax(at),
        f"tl.cumsum(x, {axis})": x.cumsum(at),
        f"tl.cumsum(x, {axis}, reverse=True)": x.flip(at).cumsum(at).flip(at),
        f"tl.cumprod(tl.where(x < 0, -1, 1).to(x.dtype), {axis})": (1 - 2 * (x < 0)).cumprod(at),
    }.items():
        check(f"{text}.to(tl.float64)", expected.double(), programs=3, x=x)


def test_reductions_of_unsigned_integers_and_of_nan():
    x = ints(1, 2**32 - 1, 2**31, 6, dtype=torch.uint32)
    for name, expected in {"max": 2**32 - 1, "min": 1, "sum": 2**31 + 6, "argmax": 1}.items():
        check(f"tl.{name}(x, 0)", ints(expected, dtype=torch.uint32)[0], x=x)
    check("tl.xor_sum(x, 0)", torch.tensor(1 ^ 3 ^ 8).int(), x=ints(1, 3, 8, 0))
    check("tl.reduce_or(x, 0)", torch.tensor(11).int(), x=ints(1, 3, 8, 0))
    check("tl.sum(x, 0)", ints(510)[0], x=ints(255, 255, dtype=torch.uint8))
    check("tl.max(x, 0)", floats(2)[0], x=floats(NAN, 2, -INF, NAN))


def test_combining_functions_may_branch_and_loop():
    x = whole_numbers(3, 4, 16, dtype=torch.int32)
    given = {"programs": 3, "x": x, "i": torch.arange(16).int().expand(3, 4, 16)}
    check("tl.reduce((x, i), 1, f)[1]", x.argmax(2).int(), f=larger_with_index, **given)
    check("tl.associative_scan((x, i), 1, f)[0]", x.cummax(2)[0], f=larger_with_index, **given)
    y = ints(12, 18, 30, 42, 35, 14, 7, 49).reshape(2, 4)
    check("tl.reduce(y, 0, f)", ints(6, 7), programs=2, y=y, f=greatest_common_divisor)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_keeps_the_order_of_its_operands(reverse):
    a, b = whole_numbers(2, 8, most=2), whole_numbers(2, 8, most=2, seed=1)
    state, last, states, lasts = 0, torch.zeros(2), torch.empty(2, 8), torch.empty(2, 8)
    for at in range(8)[:: -1 if reverse else 1]:
        states[:, at] = state = state * a[:, at] + b[:, at]
        lasts[:, at] = last = b[:, at].where(b[:, at] != 0, last)
    given = {"programs": 2, "a": a, "b": b}
    check(f"tl.associative_scan((a, b), 0, f, {reverse})[1]", states, f=compose, **given)
    check(f"tl.associative_scan(b, 0, f, {reverse})", lasts, f=last_nonzero, **given)


def test_a_function_of_scalars_is_mapped():
    x, y = whole_numbers(3, 4, 8), whole_numbers(3, 1, 8, seed=1)
    given = {"programs": 3, "x": x, "y": y, "f": sign_and_half, "g": double_both}
    check("tl.map_elementwise(f, x, y)[0]", torch.where(x < y, -1, 1).int(), **given)
    check("tl.map_elementwise(f, x, y)[1]", x.minimum(y) / 2, **given)
    check("tl.map_elementwise(g, x, pack=2)[0]", x * 2, **given)


def test_blocks_are_rearranged():
    x, y = whole_numbers(3, 4, 8, most=50), whole_numbers(3, 4, 8, seed=1)
    index = whole_numbers(3, 2, 8, dtype=torch.int32).abs() % 4
    same = torch.arange(8.0).expand(3, 4, 8)  # It has one copy for all programs and rows.
    shared = "tl.arange(0, 8).to(tl.float32)[None, :].broadcast_to(4, 8)"
    for text, expected in {
        "x.T": x.mT,
        "x.reshape(2, 2, 8).permute(2, 0, 1)": x.reshape(3, 2, 2, 8).permute(0, 3, 1, 2),
        "x.T.ravel()": x.mT.flatten(1),
        "tl.expand_dims(x, (0, -1))": x[:, None, :, :, None],
        "tl.join(x, y)": torch.stack([x, y], -1),
        "tl.join(tl.sum(x), tl.sum(y))": torch.stack([x.sum((1, 2)), y.sum((1, 2))], -1),
        "tl.split(x.reshape(16, 2))[1]": x.reshape(3, 16, 2)[..., 1],
        "tl.interleave(x, y)": torch.stack([x, y], -1).flatten(2),
        "tl.cat(x.ravel(), y.ravel(), can_reorder=True)": torch.cat([x, y], 1).flatten(1),
        "tl.cat(x, y, dim=1)": torch.cat([x, y], 2),
        "tl.flip(x, 0)": x.flip(1),
        "tl.flip(x, 1)": x.flip(2),
        "tl.sort(x)": x.sort()[0],
        "tl.sort(x, descending=True)": x.sort(descending=True)[0],
        "tl.topk(x, 2)": x.topk(2)[0],
        "tl.gather(x, index, 0)": x.gather(1, index.long()),
        "tl.sum(x, keep_dims=True).item()": x.sum((1, 2)),
        "tl.zeros_like(x) + tl.full((1, 8), 3, tl.int8)": x * 0 + 3,
        f"{shared}.reshape(8, 4)": same.reshape(3, 8, 4),
        f"{shared}.T": same.mT,
        f"tl.join({shared}, x)": torch.stack([same, x], -1),
        f"tl.cumsum({shared}, 0)": same.cumsum(1),
        f"tl.gather({shared}, index, 0)": same[:, :2],
    }.items():
        check(text, expected, programs=3, x=x, y=y, index=index)
    check("tl.softmax(x, 1, True)", y.softmax(2), programs=3, rtol=1e-6, x=y)


def test_an_index_of_eight_bits_has_no_sign():
    x = torch.arange(512.0)
    check("tl.gather(x, i, 0)", floats(200, 3), x=x, i=ints(200, 3, dtype=torch.uint8))


def test_histograms():
    x = whole_numbers(3, 64, dtype=torch.int32).abs()
    counts = (x[..., None] == torch.arange(8)).sum(1).int()
    check("tl.histogram(x, 8)", counts, programs=3, x=x)
    check("tl.histogram(x, 8, x > 2)", counts * (torch.arange(8) > 2), programs=3, x=x)


def test_hints_change_nothing():
    x = torch.arange(16).int()
    check("tl.max_contiguous(tl.multiple_of(x, 16), 16)", x, x=x)
    check("tl.max_constancy(x // 4, 4) + tl.multiple_of(tl.program_id(0), 8)", x // 4, x=x)


def philox(seed, counter):
    key, words = [seed % 2**32, seed >> 32], [counter, 0, 0, 0]
    for _ in range(10):
        a, b = divmod(0xD2511F53 * words[0], 2**32), divmod(0xCD9E8D57 * words[2], 2**32)
        words = [b[0] ^ words[1] ^ key[0], b[1], a[0] ^ words[3] ^ key[1], a[1]]
        key = [(key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32]
    return words


@pytest.mark.parametrize("seed", [0, 1234, 2**40 + 5])
def test_random_numbers_are_philoxs(seed):
    assert philox(0, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]  # Its known answer.
    i = torch.arange(32).int().reshape(2, 16)
    words = torch.tensor([philox(seed, at) for at in range(32)]).T.reshape(4, 2, 16).int()
    uniform = words.where(words >= 0, ~words) / 2**31
    normal = (-2 * uniform[0].log()).sqrt() * (2 * torch.pi * uniform[1]).cos()
    check(f"tl.randint({seed}, i)", words[0], programs=2, i=i)
    check(f"tl.randint4x({seed}, i)[3]", words[3], programs=2, i=i)
    check(f"tl.rand({seed}, i)", uniform[0], programs=2, rtol=1e-6, i=i)
    check(f"tl.rand4x({seed}, i)[2]", uniform[2], programs=2, rtol=1e-6, i=i)
    check(f"tl.randn({seed}, i)", normal, programs=2, atol=1e-5, i=i)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize(
    "dtype",
    [torch.int8, torch.float8_e5m2, torch.half, torch.bfloat16, torch.float, torch.double],
    ids=str,
)
def test_products_of_matrices(dtype, batch):
    most = 127 if dtype == torch.int8 else 4
    a = whole_numbers(3, *batch, 16, 32, dtype=dtype, most=most)
    b = whole_numbers(3, *batch, 32, 16, dtype=dtype, most=most, seed=1)
    wide = {torch.int8: torch.int32, torch.double: torch.double}.get(dtype, torch.float)
    product = (a.double() @ b.double()).to(wide)
    check("tl.dot(a, b)", product, programs=3, a=a, b=b)
    check("tl.dot(a, b, c, out_dtype=c.dtype)", 2 * product, programs=3, a=a, b=b, c=product)
    if dtype == torch.half:
        check("tl.dot(a, b, out_dtype=tl.float16)", product.half(), programs=3, a=a, b=b)


def test_only_tf32_drops_the_last_bits_of_its_factors():
    a, b = torch.full((16, 16), 1 + 2**-11 + 2**-12), torch.eye(16)
    check("tl.dot(a, b)", torch.ones(16, 16), a=a, b=b)
    for precision in ("ieee", "tf32x3"):
        check(f"tl.dot(a, b, input_precision='{precision}')", a, a=a, b=b)
    kernel, *arguments = launch_of("tl.dot(a, b)", a, a=a, b=b)
    with opwitness.interpreter(tf32=False):
        kernel[(1,)](*arguments)
    assert_same(arguments[0], a)


@pytest.mark.parametrize(("padding", "filler"), [("zero", 0), ("nan", NAN)])
def test_block_pointers_pad_their_loads_and_clip_their_stores(padding, filler):
    @jit
    def kernel(x, padded, copy, PADDING: tl.constexpr):
        row = tl.program_id(0) * 4
        source = tl.make_block_ptr(x, (5, 6), (1, 5), (row, -4), (4, 4), (0, 1))
        for column in range(0, 8, 4):
            source = tl.advance(source, (0, 4))
            block = tl.load(source, boundary_check=(0, 1), padding_option=PADDING)
            tl.store(
                tl.make_block_ptr(padded, (8, 8), (8, 1), (row, column), (4, 4), (1, 0)), block
            )
            target = tl.make_block_ptr(copy, (5, 6), (6, 1), (row, column), (4, 4), (1, 0))
            tl.store(target, block, boundary_check=(0, 1))

    x, padded, copy = whole_numbers(6, 5).T, torch.ones(8, 8), torch.ones(5, 6)
    run(kernel, x, padded, copy, padding, grid=(2,))
    assert_same(padded, torch.nn.functional.pad(x, (0, 2, 0, 3), value=filler))
    assert_same(copy, x)


@pytest.mark.parametrize("is_from_host", [False, True])
@pytest.mark.parametrize(("padding", "filler"), [("zero", 0), ("nan", NAN)])
def test_descriptors_pad_their_loads_and_clip_their_stores(is_from_host, padding, filler):
    @jit
    def kernel(x, padded, copy, PADDING: tl.constexpr):
        if isinstance(x, tl.tensor):
            x = tl.make_tensor_descriptor(x, (5, 12), (12, 1), (4, 8), PADDING)
            padded = tl.make_tensor_descriptor(padded, (8, 16), (16, 1), (4, 8))
            copy = tl.make_tensor_descriptor(copy, (x.shape[0], 12), (12, 1), (4, 8))
        at = tl.program_id(0) * x.block_shape[0], tl.program_id(1) * 8
        padded.store(at, x.load(at))
        copy.store(at, x.load(at))

    x, padded, copy = arguments = whole_numbers(5, 12), torch.ones(8, 16), torch.ones(5, 12)
    if is_from_host:
        arguments = [internals.TensorDescriptor.from_tensor(a, [4, 8], padding) for a in arguments]
    run(kernel, *arguments, padding, grid=(2, 2))
    assert_same(padded, torch.nn.functional.pad(x, (0, 4, 0, 3), value=filler))
    assert_same(copy, x)


ATOMICS = {"add": operator.add, "max": max, "min": min}
ATOMICS |= {"and": operator.and_, "or": operator.or_, "xor": operator.xor}


def operands(dtype, *shape):
    """Of both signs, so that some of an unsigned type have their top bit."""
    signed = {torch.uint32: torch.int32, torch.uint64: torch.int64}.get(dtype, dtype)
    return whole_numbers(*shape, dtype=signed).view(dtype)


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint32], ids=str)
@pytest.mark.parametrize("name", ATOMICS)
def test_a_descriptors_atomics(name, dtype):
    body = f"""
        block = tl.load(x + tl.program_id(0) * 8 + tl.arange(0, 8))
        tl.make_tensor_descriptor(out, (6,), (1,), (8,)).atomic_{name}((0,), block)"""
    x = operands(dtype, 3, 8)
    out, (first, second, third), f = x[2].clone(), x.tolist(), ATOMICS[name]
    run(kernel_of("out, x", body), out, x, grid=(2,))
    expected = [*map(f, map(f, first[:6], second), third), *third[6:]]
    assert [each % 2**32 for each in out.tolist()] == [each % 2**32 for each in expected]


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *[(n, t) for n in [*ATOMICS, "xchg"] for t in (torch.int32, torch.uint32, torch.int64)],
        *[(n, t) for n in ("add", "max", "min") for t in (torch.float, torch.double)],
        *[("add", torch.half), ("add", torch.bfloat16), ("max", torch.uint64)],
    ],
    ids=str,
)
def test_atomics_on_one_address_take_turns(name, dtype):
    body = f"""
        i = tl.program_id(0) * 8 + tl.arange(0, 8)
        old = tl.atomic_{name}(cells + i % 3, tl.load(x + i), mask=i % 5 != 0)
        tl.store(seen + i, old, mask=i % 5 != 0)"""
    x = operands(dtype, 24)
    if dtype.is_floating_point and name != "add":
        x = -x.abs() - 1 if name == "max" else x.abs()  # Each sign has an instruction of its own.
    cells, seen = x[-3:].clone(), x.clone()
    expected, olds = cells.tolist(), x.tolist()
    for i, value in enumerate(x.tolist()):
        if i % 5:
            olds[i] = expected[i % 3]
            new = ATOMICS.get(name, lambda _, new: new)(olds[i], value)
            expected[i % 3] = new % 2**32 if dtype == torch.uint32 and name == "add" else new
    run(kernel_of("cells, x, seen", body), cells, x, seen, grid=(3,))
    assert (cells.tolist(), seen.tolist()) == (expected, olds)


def test_the_atomic_extremes_of_floats_of_both_signs():
    body = """
        value = tl.load(x + tl.program_id(0))
        tl.atomic_max(out, value)
        tl.atomic_min(out + 1, value)"""
    out = floats(-INF, INF)
    run(kernel_of("out, x", body), out, floats(-3, 2.5, -7, 0, 1), grid=(5,))
    assert out.tolist() == [2.5, -7]


@pytest.mark.parametrize("dtype", [torch.int16, torch.int64, torch.float], ids=str)
def test_only_the_first_compare_and_swap_succeeds(dtype):
    body = """
        i = tl.arange(0, 4)
        new = (i + 5).to(cells.dtype.element_ty)
        tl.store(seen + i, tl.atomic_cas(cells + i // 2, tl.zeros_like(new), new))"""
    cells, seen = ints(0, 9).to(dtype), torch.ones(4, dtype=dtype)
    run(kernel_of("cells, seen", body), cells, seen)
    assert (cells.tolist(), seen.tolist()) == ([5, 9], [0, 5, 9, 9])


def test_a_lock_lets_one_program_in_at_a_time():
    body = """
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total, tl.load(total) + tl.program_id(0))
        tl.debug_barrier()
        tl.atomic_xchg(lock, 0)"""
    lock, total = ints(0), ints(0)
    run(kernel_of("lock, total", body), lock, total, grid=(6,))
    assert (lock.item(), total.item()) == (0, 15)


def test_pointers_are_selected_cast_and_read_from_a_table():
    @jit
    def kernel(out, table, a, b):
        pid, i = tl.program_id(0), tl.arange(0, 4)
        out += pid * 20 + i
        tl.store(out, tl.load(tl.load(table + pid).to(tl.pointer_type(tl.float32)) + i))
        tl.store(out + 4, tl.load(tl.where(i % 2 == pid, a, b) + i))
        tl.store(out + 8, tl.load((a if pid == 0 else b) + 3 - i.to(tl.uint8).to(tl.int64)))
        tl.store(out + 12, tl.load(a.to(tl.pointer_type(tl.bfloat16)) + 2 * i + 1))
        tl.store(out + 16, tl.load((b.to(tl.int64) + 4 * i).to(b.dtype)))

    a, b, out = floats(1, 2, 3, 4), floats(5, 6, 7, 8), torch.zeros(2, 5, 4)
    with opwitness.interpreter():
        kernel[(2,)](out, torch.tensor([b.data_ptr(), a.data_ptr()]), a, b)
    assert_same(out[0], torch.stack([b, floats(1, 6, 3, 8), a.flip(0), a, b]))
    assert_same(out[1], torch.stack([a, floats(5, 2, 7, 4), b.flip(0), a, b]))


@pytest.mark.parametrize(
    ("feature", "text"),
    [
        ("inline assembly", "tl.inline_asm_elementwise('', '=r,r', [x], tl.float32, True, 1)"),
        ("tl.dot_scaled", "tl.dot_scaled(f, None, 'e5m2', f, None, 'e5m2')"),
        ("a descriptor's gather", "{}.gather(tl.arange(0, 32), 0)"),
        ("a descriptor's scatter", "({}.scatter(x, tl.arange(0, 32), 0), x)[1]"),
        ("the dtype fp8e4b15", "f.to(tl.float8e4b15, bitcast=True).to(tl.float32)"),
    ],
)
def test_what_is_not_interpreted_is_named(feature, text):
    text = text.format("tl.make_tensor_descriptor(x_ptr, (32, 32), (32, 1), (1, 32))")
    x = torch.ones(32, 32)
    with pytest.raises(NotImplementedError, match=feature):
        run(*launch_of(text, x, x=x, f=x.to(torch.float8_e5m2)))
