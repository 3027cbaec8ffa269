"""What a CI job should install to get this opwitness, which no package index has."""

import importlib.metadata
import json
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote, urlsplit

from opwitness.errors import OpwitnessError

_BY_NAME = re.compile(r"opwitness\s*(\[.*\])?\s*([<>=!~;(].*)?", re.IGNORECASE)


def chosen_source(text: str) -> str:
    """The value of `--install`, unless it would fetch a stranger's package."""
    if _BY_NAME.fullmatch(text.strip()):
        raise OpwitnessError(
            f"--install {text!r} would ask a package index, where that name is not ours; give a "
            "git URL, a wheel's URL, or a path in the repository that starts with ./"
        )
    return text.strip()


def own_source(repository: Path) -> str:
    """Where this opwitness came from, as a runner in `repository` can reach it. Empty if none."""
    records = (each.read_text("direct_url.json") for each in _installations())
    record = json.loads(next(filter(None, records), "{}"))
    url, vcs = urlsplit(record.get("url", "")), record.get("vcs_info", {})
    if url.scheme == "file":
        source = _local(Path(unquote(url.path)).resolve(), vcs.get("commit_id"), repository)
    elif vcs:
        source = _pinned(url.geturl(), vcs["commit_id"]) if vcs["vcs"] == "git" else ""
    else:
        source = _public(url.geturl())
    inside = record.get("subdirectory")
    return f"{source}#subdirectory={inside}" if inside and "://" in source else source


def _installations() -> list[importlib.metadata.Distribution]:
    # An editable install has two: the real one, and the build's leftovers in the checkout.
    return list(importlib.metadata.distributions(name="opwitness"))


def _local(path: Path, commit: str | None, repository: Path) -> str:
    """A checkout stands for its `origin`. A wheel or a plain copy must be in the repository."""
    if path != repository and (path / ".git").exists():
        origin = _git(path, "config", "remote.origin.url")
        return _pinned(origin, commit or _git(path, "rev-parse", "HEAD"))
    return f"./{path.relative_to(repository)}" if path.is_relative_to(repository) else ""


def _pinned(url: str, commit: str) -> str:
    # A fork's pull request gets no SSH key.
    url = re.sub(r"^ssh://(?:[^@/]+@)?([^:/]+)(?::\d+)?/|^[^@/]+@([^:/]+):", r"https://\1\2/", url)
    return f"git+{public}@{commit}" if (public := _public(url)) and commit else ""


def _public(url: str) -> str:
    """A web address without its password or token, since a workflow is committed."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        return ""
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def _git(checkout: Path, *arguments: str) -> str:
    if not shutil.which("git"):
        return ""
    done = subprocess.run(["git", "-C", checkout, *arguments], capture_output=True, text=True)
    return "" if done.returncode else done.stdout.strip()
