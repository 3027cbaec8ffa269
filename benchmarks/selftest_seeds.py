"""Runs `opwitness selftest` from several fresh seeds, and prints a Markdown table.

python benchmarks/selftest_seeds.py [--seeds 10]
"""

import argparse
import json
import statistics
import subprocess
import sys


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=10)
    attempts = {}
    for _ in range(parser.parse_args().seeds):
        command = [sys.executable, "-m", "opwitness", "selftest", "--json"]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
        for row in result["defects"]:
            attempts.setdefault(row["name"], []).append(row)

    print("| defect | kind | found | median s | slowest s | elements |")
    print("|---|---|--:|--:|--:|--:|")
    for name, rows in attempts.items():
        seconds = [row["seconds"] for row in rows]
        sizes = [row["elements"] for row in rows if row["found"]] or [0]
        elements = " to ".join(map(str, dict.fromkeys((min(sizes), max(sizes)))))
        found = f"{sum(row['found'] for row in rows)}/{len(rows)}"
        timing = f"{statistics.median(seconds):.1f} | {max(seconds):.1f}"
        print(f"| {name} | `{rows[0]['kind']}` | {found} | {timing} | {elements} |")
    every = [row["seconds"] for rows in attempts.values() for row in rows]
    print(f"\nMedian {statistics.median(every):.1f} s, slowest {max(every):.1f} s.")


if __name__ == "__main__":
    main()
