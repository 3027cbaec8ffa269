"""Measures priorities and groups against blind labels.

    python benchmarks/labelling.py draw SHEET_DIR RUN_DIR... --count 40 --seed 1
    python benchmarks/labelling.py score SHEET_DIR

`draw` writes a sheet for each run, with an equal share of random groups and without their
priorities, and a list of all the run's groups. Whoever labels them writes `RUN_NAME.labels.json`
beside it: `{"ID": {"label": "worth fixing" | "minor" | "no defect", "duplicate_of": "ID" | null}}`.
"""

import argparse
import json
import random
from collections import Counter
from pathlib import Path

from opwitness.model.priority import LEVELS
from opwitness.model.run import read_run
from opwitness.reports.words import grouped, title

LABELS = ("worth fixing", "minor", "no defect")


def draw(sheets, folders, count, seed):
    sheets.mkdir(parents=True)
    priorities, source = {}, random.Random(seed)
    for folder in folders:
        groups = grouped(each for each in read_run(folder).findings if each.under_test)
        groups.sort(key=lambda group: group[0].id)  # Their usual order would tell the priority.
        chosen = source.sample(groups, min(count // len(folders), len(groups)))
        priorities[folder.name] = {group[0].id: group[0].priority for group in chosen}
        lines = [line for group in chosen for line in describe(group, folder)]
        lines.append("# Every group of the run\n")
        for first, *others in groups:
            lines.append(f"- {first.id}: {title(first)} {first.detail[:200]}")
            lines += [f"  - with: {title(each)}" for each in others]
        (sheets / f"{folder.name}.md").write_text("\n".join(lines) + "\n")
    (sheets.parent / f"{sheets.name}.priorities.json").write_text(json.dumps(priorities))


def describe(group, folder):
    first, *others = group
    yield f"## {first.id}: {title(first)}\n"
    yield from ("```", first.detail, *first.diagnosis, first.witness)
    if first.worst:
        yield from (f"another case: {first.worst.detail}", first.worst.witness)
    yield from ("```", f"Repro: {folder / first.repro}")
    yield from (f"- in the same group: {title(each)} {each.detail[:200]}" for each in others)
    yield ""


def score(sheets):
    priorities = json.loads((sheets.parent / f"{sheets.name}.priorities.json").read_text())
    counts, duplicates, in_sample = Counter(), 0, set()
    for run, levels in priorities.items():
        labels = json.loads((sheets / f"{run}.labels.json").read_text())
        for key, level in levels.items():
            counts[level, labels[key]["label"]] += 1
            duplicates += bool(twin := labels[key]["duplicate_of"])
            in_sample |= {frozenset((key, twin))} if twin in levels else set()
    print(f"| Priority | {' | '.join(LABELS)} |\n|---|--:|--:|--:|")
    for level in LEVELS:
        print(f"| {level} | {' | '.join(str(counts[level, label]) for label in LABELS)} |")
    print(f"{duplicates} of {counts.total()} have the cause of another group of their run.")
    print(f"{len(in_sample)} repeat another group of the sample.")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=["draw", "score"])
    parser.add_argument("sheets", type=Path)
    parser.add_argument("runs", nargs="*", type=Path)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.command == "draw":
        draw(options.sheets, options.runs, options.count, options.seed)
    else:
        score(options.sheets)


if __name__ == "__main__":
    main()
