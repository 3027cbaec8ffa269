"""Runs `opwitness fuzz` on Triton kernels with one slip each, and on right ones.

python benchmarks/triton_kernels.py [--time 30] [--seed 1] [NAME...]
"""

import argparse
import ast
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HOME = Path(__file__).parent / "triton_slips"
# The set's words for kinds, where ours differ.
OURS = {"uninitialized": "unwritten", "refusal": "rejects-valid"}


def fair_kinds(file: Path) -> set[str]:
    """The kinds that the file's author would accept for its slip."""
    for statement in ast.parse(file.read_text()).body:
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "KIND":
            return {OURS.get(each, each) for each in ast.literal_eval(statement.value)}
    return set()


def fuzz(file: Path, seconds: float, seed: int) -> tuple[list[dict], str]:
    """The findings in the kernel, and what the command printed."""
    with tempfile.TemporaryDirectory() as folder:
        options = ["--time", str(seconds), "--seed", str(seed), "--jobs", "1", "--out", "run"]
        command = [sys.executable, "-m", "opwitness", "fuzz", "--target", f"python:{file}"]
        done = subprocess.run([*command, *options], cwd=folder, capture_output=True, text=True)
        if done.returncode not in (0, 1):
            sys.exit(f"{file}: {done.stdout}{done.stderr}")
        run = json.loads(Path(folder, "run", "run.json").read_text())
    return [each for each in run["findings"] if each["path"] == "kernel"], done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="patterns such as 'wrong/*'", default=["*/*"])
    parser.add_argument("--time", type=float, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="also show expected verdicts")
    options = parser.parse_args()
    scores: dict[str, list[bool]] = {}
    for file in sorted(each for name in options.names for each in HOME.glob(f"{name}.py")):
        started, fair = time.monotonic(), fair_kinds(file)
        findings, text = fuzz(file.resolve(), options.time, options.seed)
        kinds = {each["kind"] for each in findings}
        is_expected = bool(kinds & fair) if fair else not kinds
        scores.setdefault(file.parent.name, []).append(is_expected)
        said = f"{', '.join(sorted(kinds)) or 'no finding'} in {time.monotonic() - started:.0f} s"
        print(
            f"{file.relative_to(HOME)}: {said}{'' if is_expected else ', UNEXPECTED'}", flush=True
        )
        if options.verbose or not is_expected:
            print("    " + text.replace("\n", "\n    "), flush=True)
    for folder, each in sorted(scores.items()):
        print(f"{sum(each)} of {len(each)} {folder} kernels had the expected verdict")
    return int(not all(map(all, scores.values())))


if __name__ == "__main__":
    sys.exit(main())
