"""Runs `opwitness fuzz` on each planted overrun, and on its right twin.

python benchmarks/overruns/score.py [--time 20] [--seed 1] [--only wrong|right] SET... [-k TEXT]

The sets are extension, aarch64, arm and x86. An overrun counts as found when a shrunk `memory`
finding names its marked line. Its time runs from the start of the command to that finding. Only an
extension is built beforehand.
"""

import argparse
import json
import re
import runpy
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

HOME = Path(__file__).resolve().parent
EXTENSION = HOME / "extension/overruns.cpp"
SETS = ("extension", "aarch64", "arm", "x86")
OPWITNESS = [sys.executable, "-m", "opwitness"]
DECLARATIONS = """
import runpy, opwitness
for name, example in runpy.run_path({file!r})["EXAMPLES"].items():
    opwitness.declare_op(f"overruns.{{name}}", examples=[example])
"""


class Kernel(NamedTuple):
    name: str
    arguments: list[str]
    flags: list[str]
    site: str  # Of the overrun.


def marked_line(file: Path, after: str = "") -> str:
    text = file.read_text()
    line = text.count("\n", 0, text.index("/* overrun */", text.index(after))) + 1
    return f"{file.name}:{line}"


def kernels_of(name: str, *, has_examples: bool) -> Iterator[Kernel]:
    if name == "extension":
        target = ["--target", f"extension:{EXTENSION}"]
        target += ["--import", "declarations.py"] if has_examples else []
        for op in runpy.run_path(str(HOME / "extension/examples.py"))["EXAMPLES"]:
            yield Kernel(op, [f"overruns.{op}", *target], [], marked_line(EXTENSION, f" {op}("))
        return
    for file in sorted(HOME.glob("x86/*.c" if name == "x86" else "arm/*.c")):
        if name == "arm" and "aarch64 only" in file.read_text():
            continue
        arguments = ["--target", f"c:{file}", *([] if name == "x86" else ["--arch", name])]
        flags = ["-march=armv8.2-a+sve"] if file.name.startswith("sve") else []
        yield Kernel(file.stem, arguments, flags, marked_line(file))


def fuzz(kernel: Kernel, options: argparse.Namespace, *, is_fixed: bool) -> tuple[bool, str]:
    """Whether the run's verdict is the expected one, and what to say of it."""
    with tempfile.TemporaryDirectory() as folder:
        flags = [*kernel.flags, *(["-DFIXED"] if is_fixed else [])]
        Path(folder, "opwitness.toml").write_text(f"[c]\nflags = {json.dumps(flags)}\n")
        examples = str(HOME / "extension/examples.py")
        Path(folder, "declarations.py").write_text(DECLARATIONS.format(file=examples))
        if kernel.name == options.first_op:
            build = [*OPWITNESS, "ops", *kernel.arguments]
            subprocess.run(build, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        command = [*OPWITNESS, "fuzz", *kernel.arguments, "--no-history", "--out", "run"]
        command += ["--time", str(options.time), "--seed", str(options.seed), "--jobs", "1"]
        started, seconds, said = time.monotonic(), None, []
        with subprocess.Popen(
            command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            for line in process.stdout:
                said.append(line)
                is_finding = not seconds and re.match(r" *[\d.]+ s  \w+ memory in", line)
                if is_finding and kernel.site in sites_in(Path(folder, "run")):
                    seconds = time.monotonic() - started
                    process.send_signal(signal.SIGINT)
        if is_fixed:
            run = Path(folder, "run/run.json")
            ops = json.loads(run.read_text())["ops"].values() if run.exists() else ()
            passed = f"passed {sum(each['compared'] for each in ops):,} cases"
            return (True, passed) if process.returncode == 0 else (False, "".join(said))
        return (True, f"found in {seconds:.1f} s") if seconds else (False, "".join(said))


def sites_in(run: Path) -> list[str]:
    notes = (json.loads(each.read_text())["note"] for each in run.glob("findings/*/case.json"))
    return [
        site for note in notes if "not fully" not in note for site in re.findall(r"\S+:\d+", note)
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="+", choices=SETS)
    parser.add_argument("-k", default="", metavar="TEXT", help="only the names that match this")
    parser.add_argument("--only", choices=("wrong", "right"))
    parser.add_argument("--no-examples", action="store_true", help="guess an extension's calls")
    parser.add_argument("--time", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1)
    options, is_all_right = parser.parse_args(), True
    for name in options.sets:
        every = kernels_of(name, has_examples=not options.no_examples)
        kernels = [each for each in every if re.search(options.k, each.name)]
        options.first_op = kernels[0].name if name == "extension" else None
        for version in [options.only] if options.only else ["wrong", "right"]:
            score = 0
            for kernel in kernels:
                is_expected, said = fuzz(kernel, options, is_fixed=version == "right")
                score += is_expected
                verdict = said if is_expected else "NOT AS EXPECTED\n" + said
                print(f"{name} {version} {kernel.name}: {verdict}", flush=True)
            print(f"{name}: {score} of {len(kernels)} {version} kernels as expected", flush=True)
            is_all_right &= score == len(kernels)
    return int(not is_all_right)


if __name__ == "__main__":
    sys.exit(main())
