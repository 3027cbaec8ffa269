"""What ASan costs an extension, and what qemu costs a C target, in structures per CPU second.

python benchmarks/checked_speed.py [--time 20] [--seed 1] [extension] [arm]

Each row is one `opwitness fuzz --jobs 1` on kernels that pass. CPU time is that of all of the
command's processes, from its first progress line to its last. Memory is their greatest summed
proportional set size, so the run's own process counts too.
"""

import argparse
import contextlib
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import torch

HOME = Path(__file__).resolve().parent
EXTENSION = HOME / "overruns/extension/overruns.cpp"
TORCH = Path(torch.__file__).parent
PROGRESS = re.compile(r"s  [\d,]+ cases of ([\d,]+) structures")
# The same source as a user would ship it, for `--target torch --import`.
PLAIN_BUILD = [
    *("g++", "-O1", "-std=c++20", "-shared", "-fPIC", "-DFIXED", f"-I{TORCH}/include", EXTENSION),
    *(f"-L{TORCH}/lib", "-lc10", "-ltorch_cpu", "-o", "plain.so"),
]


class Usage:
    """Samples a process and its descendants."""

    def __init__(self, pid: int) -> None:
        self._root, self._seconds = psutil.Process(pid), {}
        self.peak, self._is_over = 0, threading.Event()
        threading.Thread(target=self._watch, daemon=True).start()

    def seconds(self) -> float:
        self._sample()
        return sum(self._seconds.copy().values())

    def stop(self) -> None:
        self._is_over.set()

    def _watch(self) -> None:
        while not self._is_over.wait(0.5):
            self._sample()

    def _sample(self) -> None:
        memory = 0
        with contextlib.suppress(psutil.Error):
            for each in (self._root, *self._root.children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    self._seconds[each.pid] = sum(each.cpu_times()[:2])
                    memory += each.memory_full_info().pss
        self.peak = max(self.peak, memory)


def measure(name: str, arguments: list[str], folder: str, options: argparse.Namespace) -> float:
    command = [sys.executable, "-m", "opwitness", "fuzz", *arguments, "--jobs", "1", "--no-history"]
    # A line comes every ten seconds. The first ten are left out, since they hold the learning.
    command += ["--time", str(options.time + 11), "--seed", str(options.seed)]
    marks = []
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as process:
        usage = Usage(process.pid)
        for line in process.stderr:
            if found := PROGRESS.search(line):
                marks.append((int(found[1].replace(",", "")), usage.seconds()))
                usage.peak = usage.peak if marks[1:] else 0  # The compiler is no part of a job.
        usage.stop()
    if process.returncode:
        sys.exit(f"{name}: the run exited with status {process.returncode}")
    (first, start), *_, (last, end) = marks
    rate = (last - first) / (end - start)
    print(f"{name:24} {rate:6.0f} structures per CPU second, {usage.peak >> 20:5} MiB", flush=True)
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["extension", "arm"])
    parser.add_argument("--time", type=int, default=20, help="a multiple of 10")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "extension" in options.parts:
            Path(folder, "opwitness.toml").write_text('[c]\nflags = ["-DFIXED"]\n')
            Path(folder, "plain.py").write_text(
                "import torch\ntorch.ops.load_library('./plain.so')"
            )
            subprocess.run(PLAIN_BUILD, cwd=folder, check=True)
            unchecked = ["@custom", "--target", "torch", "--import", "plain.py"]
            plain = measure("extension, plain", unchecked, folder, options)
            checked = ["--target", f"extension:{EXTENSION}"]
            print(f"ratio {measure('extension, under ASan', checked, folder, options) / plain:.2f}")
        if "arm" in options.parts:
            Path(folder, "opwitness.toml").write_text("")
            native = measure("bundled, native", ["--target", "bundled"], folder, options)
            for arch in ("aarch64", "arm"):
                arguments = ["--target", "bundled", "--arch", arch]
                print(
                    f"ratio {measure(f'bundled, {arch}', arguments, folder, options) / native:.2f}"
                )


if __name__ == "__main__":
    main()
