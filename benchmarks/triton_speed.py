"""CPU time of the checked Triton interpreter, against Triton's own on the same launches.

python benchmarks/triton_speed.py [--repeats 5] [NAME...]

Each time is the least of the repeats, after one warm-up. It exits with 1 if a ratio is above 2.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import runpy
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
import triton
import triton.language as tl

import opwitness

EXAMPLES = Path(__file__).parent / "triton_slips" / "right"
MOST_RATIO = 2


@triton.jit
def add(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + i, i < n) + tl.load(y + i, i < n), i < n)


@triton.jit
def softmax(x, out, n, BLOCK: tl.constexpr):
    i, row = tl.arange(0, BLOCK), tl.program_id(0) * n
    values = tl.load(x + row + i, i < n, -float("inf"))
    powers = tl.exp(values - tl.max(values, 0))
    tl.store(out + row + i, powers / tl.sum(powers, 0), i < n)


@triton.jit
def matmul(a, b, out, n, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    rows, columns = tl.program_id(0) * BLOCK + i[:, None], tl.program_id(1) * BLOCK + i[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for k in range(0, n, BLOCK):
        left = tl.load(a + rows * n + k + i[None, :])
        total = tl.dot(left, tl.load(b + (k + i[:, None]) * n + columns), total)
    tl.store(out + rows * n + columns, total)


@triton.jit
def count(labels, out, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out + tl.load(labels + i), 1.0)


@triton.jit
def ragged_sum(x, lengths, out, BLOCK: tl.constexpr):
    i, length = tl.arange(0, BLOCK), tl.load(lengths + tl.program_id(0))
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, length, BLOCK):
        total += tl.load(x + start + i, start + i < length, 0.0)
    tl.store(out + tl.program_id(0), tl.sum(total, 0))


@triton.jit
def collatz(out):
    n, steps = tl.program_id(0) + 1, 0
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps += 1
    tl.store(out + tl.program_id(0), steps)


@triton.jit
def count_up(out):
    n = 0
    while n < 32 + tl.program_id(0):
        n += 1
    tl.store(out + tl.program_id(0), n)


def launches() -> Iterator[tuple[str, Callable[[], object]]]:
    torch.manual_seed(0)
    x, y, out = (torch.randn(1 << 20) for _ in range(3))
    yield "one program of 128", lambda: add[(1,)](x, y, out, 100, 128)
    yield "one program of 65,536", lambda: add[(1,)](x, y, out, 65_000, 65_536)
    yield "one program, 256 rounds", lambda: ragged_sum[(1,)](x, torch.tensor([8192]), out, 32)
    yield "512 programs of 32", lambda: add[(512,)](x, y, out, 16_380, 32)
    yield "16 programs of 65,536", lambda: add[(16,)](x, y, out, 1 << 20, 65_536)
    yield "softmax, 64 x 4,000", lambda: softmax[(64,)](x, out, 4000, 4096)
    yield "matmul 256, tiles of 32", lambda: matmul[(8, 8)](x, y, out, 256, 32)
    yield "matmul 512, tiles of 128", lambda: matmul[(4, 4)](x, y, out, 512, 128)
    for cells in (4096, 16, 1):
        labels = torch.randint(cells, (16_384,))
        yield f"16,384 atomics on {cells:,}", partial(count[(16,)], labels, out, 1024)
    lengths = torch.randperm(32) * 16 + 1
    yield "32 loops, all different", lambda: ragged_sum[(32,)](x, lengths, out, 16)
    yield "32 while loops that branch", lambda: collatz[(32,)](out)
    yield "32 while loops that end in turn", lambda: count_up[(32,)](out)
    for file in sorted(EXAMPLES.glob("*.py")):
        yield file.stem, example_in(file)


def example_in(file: Path) -> Callable[[], object]:
    declared: list[Callable[[], object]] = []

    def declare(kernel: Any, *, examples: Any, **_: object) -> None:
        declared.append(partial(kernel, *examples[0]))

    opwitness.declare_kernel = declare
    for each in runpy.run_path(str(file)).values():
        while isinstance(each, triton.runtime.KernelInterface):
            if isinstance(each, triton.runtime.Autotuner):
                del each.configs[1:]  # The stock interpreter would need a GPU to time them.
            each = each.fn
    return declared[0]


def seconds_of(launch: Callable[[], object], repeats: int, *, is_stock: bool) -> float | None:
    """None if it fails. It has its own process, since the stock interpreter can crash."""
    result = multiprocessing.RawValue("d")

    def measure() -> None:
        times = []
        with contextlib.nullcontext() if is_stock else opwitness.interpreter():
            for _ in range(1 + repeats):
                start = time.process_time()
                launch()
                times.append(time.process_time() - start)
        result.value = min(times[1:])

    process = multiprocessing.get_context("fork").Process(target=measure)
    process.start()
    process.join()
    return None if process.exitcode else result.value


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="parts of the names of the launches to time")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--side", choices=["stock", "checked"], help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.side:
        torch.set_num_threads(1)
        times = {
            name: seconds_of(launch, given.repeats, is_stock=given.side == "stock")
            for name, launch in launches()
            if any(each in name for each in given.names or [""])
        }
        print(json.dumps(times))
        return 0

    def times_of(side: str) -> Any:
        # The idle threads of a BLAS would count as CPU time.
        settings = {"TRITON_INTERPRET": str(int(side == "stock")), "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, *sys.argv, "--side", side]
        return json.loads(subprocess.check_output(command, env=os.environ | settings))

    stock, checked = times_of("stock"), times_of("checked")
    if failed := [name for name, seconds in checked.items() if seconds is None]:
        sys.exit(f"The checked interpreter cannot run {', '.join(failed)}.")
    shared = [name for name, seconds in stock.items() if seconds is not None]
    stock["total"], checked["total"] = (sum(a[name] for name in shared) for a in (stock, checked))
    print("| Launch | Stock, ms | Checked, ms | Ratio |\n|---|--:|--:|--:|")
    for name, theirs in stock.items():
        ours = checked[name]
        if theirs is None:
            print(f"| {name} | fails | {1e3 * ours:.1f} | |")
        elif theirs:
            print(f"| {name} | {1e3 * theirs:.1f} | {1e3 * ours:.1f} | {ours / theirs:.2f} |")
    return any(checked[name] > MOST_RATIO * stock[name] for name in shared)


if __name__ == "__main__":
    sys.exit(main())
