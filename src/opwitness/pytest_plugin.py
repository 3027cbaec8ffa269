"""Collects a corpus as tests. Pytest loads this in every project, so it imports nothing of ours.

The cases run in one `opwitness gate` process, which keeps forks and torch's settings out of the
test session.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

_RESULTS = pytest.StashKey[dict[Path, dict[str, Any]] | str]()


def pytest_addoption(parser: pytest.Parser) -> None:
    corpus, target = "a folder of opwitness cases to run as tests", "the target to run them on"
    parser.addini("opwitness_corpus", corpus)
    parser.addini("opwitness_target", target)
    parser.getgroup("opwitness").addoption("--opwitness-corpus", metavar="DIR", help=corpus)
    parser.getgroup("opwitness").addoption("--opwitness-target", metavar="T", help=target)


def _corpus(config: pytest.Config) -> Path | None:
    if given := config.getoption("opwitness_corpus"):
        return Path(config.invocation_params.dir, given).resolve()
    configured = config.getini("opwitness_corpus")
    return Path(config.rootpath, configured).resolve() if configured else None


def pytest_configure(config: pytest.Config) -> None:
    corpus = _corpus(config)
    if corpus is None:
        return
    tree = os.walk(corpus, followlinks=True)
    files = (Path(folder, name) for folder, _, names in tree for name in names)
    if not any(_is_case(corpus, path) for path in files):
        raise pytest.UsageError(f"opwitness: {corpus} holds no cases")
    is_named = config.getoption("opwitness_corpus") or config.args_source != config.ArgsSource.ARGS
    named_files = (each.partition("::")[0] for each in config.args)
    given = [Path(config.invocation_params.dir, each).resolve() for each in named_files]
    is_given = any(corpus.is_relative_to(each) or each.is_relative_to(corpus) for each in given)
    if is_named and not is_given:
        config.args.append(str(corpus))


def _is_case(corpus: Path, path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.is_relative_to(corpus):
        return False
    return not any(part.startswith(".") for part in path.relative_to(corpus).parts)


def _within(corpus: Path, path: Path) -> Path:
    """The path as the gate names it: links are resolved up to the corpus, and not inside it."""
    for folder in reversed(path.parents):
        if (real := folder.resolve()).is_relative_to(corpus):
            return real / path.relative_to(folder)
    return path


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.File | None:
    corpus = _corpus(parent.config)
    if corpus and _is_case(corpus, _within(corpus, file_path)):
        return CaseFile.from_parent(parent, path=file_path)
    return None


def _run_gate(config: pytest.Config) -> dict[Path, dict[str, Any]] | str:
    """Run the gate. Returns each case's result, or its error output if it ran no case."""
    command = [sys.executable, "-m", "opwitness", "gate", str(_corpus(config)), "--json"]
    target, folder = config.getoption("opwitness_target"), config.invocation_params.dir
    if not target:
        target, folder = config.getini("opwitness_target"), config.rootpath
    if target:
        command.append(f"--target={target}")
    gate = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    results = json.loads(gate.stdout)["cases"] if gate.stdout else []
    if all(each["status"] == "skipped" for each in results):
        return gate.stderr
    return {Path(each["case"]): each for each in results}


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield CaseItem.from_parent(self, name=self.path.stem)


class CaseItem(pytest.Item):
    def runtest(self) -> None:
        if _RESULTS not in self.config.stash:
            self.config.stash[_RESULTS] = _run_gate(self.config)
        results = self.config.stash[_RESULTS]
        if isinstance(results, str):
            pytest.fail(results, pytrace=False)
        result = results[_within(_corpus(self.config) or Path(), self.path)]
        status, why = result["status"], "\n".join(result["details"])
        if status == "known":
            pytest.xfail(why)
        elif status == "skipped":
            pytest.skip(why)
        elif status != "passed":
            pytest.fail(f"[XPASS(strict)] {why}" if status == "fixed" else why, pytrace=False)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
