"""The commands that build a C or C++ repro, with variables in place of folders."""

import re
import shlex
from dataclasses import dataclass

from opwitness.model.origin import BuiltObject, Origin
from opwitness.reports.repro.project import OVERRIDE, PLACES, PYTHON_HEADERS, SUPPORT, Project, Word

_DEFINE = re.compile(r"((?:-Wp,)?-D|--define-macro=|)([A-Za-z_]\w*)([^=]*)=", re.ASCII)


@dataclass(frozen=True)
class Build:
    commands: list[list[Word]]  # The last one writes `repro`.
    landmark: str | None  # A file of the project that they need.
    runner: list[Word]  # The emulator that runs it, if it needs one.
    built: dict[str, BuiltObject]  # By the object that a command writes: the run's own.

    @classmethod
    def of(cls, origin: Origin, op: str, project: Project) -> "Build":
        steps = list(origin.build_steps(op))
        steps[-1:] = [(*last, "-o", "repro") for last in steps[-1:]]
        commands = [list(map(project.word, step)) for step in steps]
        cached = origin.built_objects()  # Such a command ends with `SOURCE -o OBJECT`.
        built = {step[-1]: cached[step[-3]] for step in steps[:-1] if step[-3] in cached}
        landmark = project.landmark(word for step in steps for word in step)
        return cls(commands, landmark, list(map(project.word, origin.runner())), built)

    @property
    def run(self) -> str:
        """The shell's command that runs the program."""
        return " ".join([*(word.for_shell for word in self.runner), "./repro"])

    @property
    def templates(self) -> list[list[str]]:
        return [[word.template for word in command] for command in self.commands]

    @property
    def reusable(self) -> dict[str, tuple[str, ...]]:
        return {name: tuple(each) for name, each in self.built.items()}

    @property
    def packages(self) -> dict[str, str]:
        """The installed package that each variable stands for."""
        return {w.variable: w.package for command in self.commands for w in command if w.package}

    @property
    def needs_headers(self) -> bool:
        return any(word.variable == "SUPPORT" for command in self.commands for word in command)

    @property
    def needs_python_headers(self) -> bool:
        return any(word.variable == PYTHON_HEADERS for command in self.commands for word in command)

    def package_assignments(self) -> list[str]:
        """Shell statements that find each installed package."""
        programs = {
            k: f"import {each}; print({each}.__path__[0])" for k, each in self.packages.items()
        }
        if self.needs_python_headers:
            programs[PYTHON_HEADERS] = 'import sysconfig; print(sysconfig.get_path("include"))'
        return [f"{variable}=$(python -c '{program}')" for variable, program in programs.items()]

    def shell_line(self) -> str:
        """One line that builds and runs the repro, in the repro's own folder."""
        found = self.package_assignments()
        if self.needs_headers:
            found.append(f"SUPPORT=../../{SUPPORT}")
        if self.landmark:
            has_it = f"[ -e {Word('', 'at', f'/{self.landmark}').for_shell} ]"
            search = f'while read -r at; do {has_it} && cd "$at" && pwd && break; done'
            found.append(f"PROJECT=${{{OVERRIDE}:-$(cd ../.. && {search} < {SUPPORT}/{PLACES})}}")
        steps = " && ".join(" ".join(word.for_shell for word in each) for each in self.commands)
        return f"({'; '.join([*found, steps])} || exit 125) && {self.run}"

    def shared_commands(self) -> list[list[str]]:
        """Each command's words for a shell. A define takes its value from the environment."""
        return [
            [_shared(word, before) for before, word in zip([Word(""), *each], each, strict=False)]
            for each in self.commands
        ]


def _shared(word: Word, before: Word) -> str:
    found = _DEFINE.match(word.start)
    is_define = found and (found[1] or before.start == "-D")
    if not (found and is_define) or (word.variable and found[2] == "OW_LIBRARY"):
        return word.for_shell
    if found[2] == "TORCH_EXTENSION_NAME":  # The script names that module anyway.
        return word.for_shell
    return f'{shlex.quote(found[0])}"${{{found[2]}?}}"'
