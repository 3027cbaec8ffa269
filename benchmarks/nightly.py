"""How a run scales, lasts and survives, and how quick the gate is.

python benchmarks/nightly.py jobs|memory|kills|gate [--seconds N]
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

COMMAND = [sys.executable, "-m", "opwitness"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
ONE_FAKE_CALL = """
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
with FakeTensorMode():
    torch.empty(2).add(torch.empty(2))
"""


def read_run(folder: Path) -> dict:
    return json.loads((folder / "run.json").read_text())


def processes_in(folder: Path) -> list[Path]:
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            found += [process] * ((process / "cwd").readlink() == folder)
        except OSError:
            continue
    return found


def jobs(folder: Path, seconds: float | None) -> None:
    rates = {1: [], 2: []}
    for turn in range(2):
        for count, measured in rates.items():
            out = folder / f"{turn}-{count}"
            flags = [f"--time={seconds or 20}", f"--jobs={count}", f"--out={out}", "--seed=1"]
            subprocess.run([*COMMAND, "fuzz", "@quantized", "@matmul", *flags], cwd=folder, **QUIET)
            run = read_run(out)
            measured.append(sum(op["cases"] for op in run["ops"].values()) / run["seconds"])
    one, two = (sum(measured) / len(measured) for measured in rates.values())
    print(f"cases a second: {one:,.0f} on 1 job, {two:,.0f} on 2; {two / one:.2f} times")


def megabytes(folder: Path) -> float:
    """The proportional set size of all the run's processes, which counts shared pages once."""
    total = 0
    for process in processes_in(folder):
        try:
            total += int(re.search(r"Pss: +(\d+)", (process / "smaps_rollup").read_text())[1])
        except (OSError, TypeError):
            continue
    return total / 1024


def memory(folder: Path, seconds: float | None) -> None:
    seconds = seconds or 1800
    command = [*COMMAND, "fuzz", f"--time={seconds}", "--jobs=1", "--out=run"]
    process, started, samples = subprocess.Popen(command, cwd=folder, **QUIET), time.time(), []
    while process.poll() is None:
        samples.append((time.time() - started, megabytes(folder)))
        time.sleep(2)
    for end in (seconds / 6, seconds):
        window = [size for at, size in samples if end - 60 < at <= end]
        print(f"the minute before {end / 60:.0f} min: {sum(window) / len(window):.0f} MB")
    disk = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    print(f"peak {max(size for _, size in samples):.0f} MB; {disk / 2**20:.1f} MB on disk")


def kills(folder: Path, seconds: float | None) -> None:
    command = [
        *COMMAND,
        "fuzz",
        "@norm",
        "--target=torch",
        "--out=run",
        "--resume",
        "--history=h.db",
    ]
    announced, lost, stranded = set(), 0, 0
    for _ in range(20):
        process = subprocess.Popen(
            [*command, "--time=1h"],
            cwd=folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        time.sleep(random.uniform(1, seconds or 14))
        process.kill()
        log = process.communicate()[1]
        assert process.returncode == -9, log
        announced |= set(re.findall(r"  (\w+ [\w-]+ in \S+)  [0-9a-f]{8},", log))
        time.sleep(0.5)
        stranded += len(processes_in(folder))
        findings = read_run(folder / "run")["findings"] if announced else []
        whole = [
            f for f in findings if all((folder / "run" / f[k]).is_file() for k in ("case", "repro"))
        ]
        # A finding may give way to a more general one, which has another id.
        lost += len(announced - {f"{f['path']} {f['kind']} in {f['op']}" for f in whole})
    subprocess.run([*command, "--time=2"], cwd=folder, **QUIET)
    run = read_run(folder / "run")
    assert run["complete"]
    print(f"{len(run['findings'])} findings, {lost} lost, {stranded} processes left")


def gate(folder: Path, seconds: float | None) -> None:
    from opwitness.fuzz.generation.draw import RandomDraw
    from opwitness.fuzz.generation.generate import draw_batch
    from opwitness.fuzz.ops.registry import select_ops
    from opwitness.model.case_file import CaseFile, format_case_file
    from opwitness.oracles.targets.registry import load_target

    target, source = load_target("bundled"), random.Random(0)
    ops = select_ops((), target)
    for number in range(1000):
        op = ops[number % len(ops)]
        case = draw_batch(RandomDraw(source, 1), op, target.space)[0]
        (folder / f"{number}.json").write_text(format_case_file(CaseFile(case, op.schema)))

    def best_of_two(command: list) -> float:
        def once() -> float:
            started = time.perf_counter()
            subprocess.run(command, check=True, **QUIET)
            return time.perf_counter() - started

        return min(once(), once())

    floor, ours = map(
        best_of_two, ([sys.executable, "-c", ONE_FAKE_CALL], [*COMMAND, "gate", folder])
    )
    print(f"one fake call {floor:.1f} s, 1,000 cases {ours:.1f} s; {ours / floor:.1f} times")


def main() -> None:
    parts = {part.__name__: part for part in (jobs, memory, kills, gate)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", choices=parts)
    parser.add_argument("--seconds", type=float)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[options.part](Path(folder).resolve(), options.seconds)


if __name__ == "__main__":
    main()
