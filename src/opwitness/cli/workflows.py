"""The GitHub workflows that `init` writes."""

import json
import re
from importlib import resources
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.kernels_c.architectures import ARCHITECTURES

_NAMES = ("opwitness-gate", "opwitness-nightly")
_BEFORE_INSTALLING = "      - uses: actions/setup-python"


def repository_of(home: Path) -> Path:
    real = home.resolve()
    return next((each for each in (real, *real.parents) if (each / ".git").exists()), real)


def workflows_for(home: Path, source: str, arch: str = "") -> dict[Path, str]:
    """Each workflow's path and text. They run in `home`, but GitHub needs them at the root.

    They install opwitness from `source`, and the cross toolchain for `arch`.
    """
    real, root = home.resolve(), repository_of(home)
    inside = real.relative_to(root).as_posix()
    files = {}
    for name in _NAMES:
        text = (resources.files("opwitness.cli") / "templates" / f"{name}.yml").read_text()
        text = text.replace('OPWITNESS: ""', f"OPWITNESS: {_quoted(source)}")
        if arch:
            packages = f"{ARCHITECTURES[arch].packages} qemu-user"
            step = f"      - run: sudo apt-get update && sudo apt-get install --yes {packages}\n"
            text = text.replace(_BEFORE_INSTALLING, step + _BEFORE_INSTALLING)
        if root == real:
            files[home / ".github" / "workflows" / f"{name}.yml"] = text
            continue
        path = root / ".github" / "workflows" / f"{name}.yml"
        if path.is_file() and _working_directory(inside) not in path.read_text(errors="replace"):
            path = path.with_stem(f"{name}-{_slug(inside)}")  # That one is another folder's.
        files[path] = _run_in(inside, text)
    return files


def _working_directory(folder: str) -> str:
    return f"working-directory: {_quoted(folder)}"


def _quoted(text: str) -> str:
    if "${{" in text:
        raise OpwitnessError(f"a workflow cannot name {text!r}: GitHub expands ${{{{")
    return json.dumps(text, ensure_ascii=False)


def _slug(folder: str) -> str:
    return re.sub(r"\W+", "-", folder).strip("-")


def _run_in(folder: str, workflow: str) -> str:
    lines = []
    for line in workflow.splitlines():
        key, _, value = line.partition(": ")
        if key.strip() == "path":
            lines.append(f"{key}: {_quoted(f'{folder}/{value}')}")
        elif key.strip() in ("concurrency", "key", "restore-keys") or key == "name":
            lines.append(line.replace("opwitness", f"opwitness-{_slug(folder)}", 1))
        else:
            lines.append(line)
        if key.strip() == "- run" and value.startswith("opwitness "):
            lines.append(" " * key.index("run") + _working_directory(folder))
    return "\n".join(lines) + "\n"
