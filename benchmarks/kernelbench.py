"""Fuzzes KernelBench problems twice: with the reference as the kernel, and with zeros.

python benchmarks/kernelbench.py FOLDER [--time 5] [--only 1 2 3]

FOLDER has the problems as they are published, such as `KernelBench/level1`.
"""

import argparse
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

KERNELS = {
    "reference": "\n\nclass ModelNew(Model):\n    pass\n",
    "zeros": (
        "\n\nclass ModelNew(Model):\n    def forward(self, *args):\n"
        "        return torch.zeros_like(super().forward(*args))\n"
    ),
}
EXPECTED = {"reference": 0, "zeros": 1}


def exit_status(problem: Path, kernel: str, seconds: float) -> int:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "problem.py").write_text(problem.read_text() + KERNELS[kernel])
        options = ["--target", "python:problem.py", "--jobs", "1", "--time", str(seconds)]
        command = [sys.executable, "-m", "opwitness", "fuzz", *options]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if run.returncode != EXPECTED[kernel]:
        print(f"{problem.stem} with {kernel} exits {run.returncode}:\n{run.stdout}{run.stderr}")
    return run.returncode


def number(problem: Path) -> int:
    return int(problem.stem.partition("_")[0])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--time", type=float, default=5)
    parser.add_argument("--jobs", type=int, default=1, help="problems to run at once")
    parser.add_argument("--only", type=int, nargs="*")
    options = parser.parse_args()
    problems = sorted(options.folder.glob("*.py"), key=number)
    problems = [each for each in problems if not options.only or number(each) in options.only]

    def statuses(problem: Path) -> list[int]:
        found = [exit_status(problem, kernel, options.time) for kernel in KERNELS]
        print(problem.stem, *found, flush=True)
        return found

    with ThreadPoolExecutor(options.jobs) as pool:
        results = list(pool.map(statuses, problems))
    on_zeros = [zeros for reference, zeros in results if reference == 0]
    print(f"{len(on_zeros)} of {len(results)} pass as they stand; zeros fail {on_zeros.count(1)}")
    return int(len(on_zeros) < 0.9 * len(results) or on_zeros.count(1) < len(on_zeros))


if __name__ == "__main__":
    sys.exit(main())
