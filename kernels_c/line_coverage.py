"""Which lines of an instrumented library a set of basic blocks reaches."""

import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from opwitness.kernels_c.source_files import SourceFiles
from opwitness.kernels_c.stacks import FILE_AND_LINE
from opwitness.kernels_c.toolchain import output_of
from opwitness.model.trace import FileCoverage

_INSTRUCTION = re.compile(r"^ +([0-9a-f]+):\t(\S+)[^<\n]*(?:<([\w.]+))?", re.MULTILINE)
_STARTS_UP = re.compile(r"ow_register_|_sub_[ID]_|module_[cd]tor")
_CALLS = ("call", "callq", "bl")
_LONGEST_LINE = 200

Line = tuple[str, int]


def line_coverage(
    library: Path, blocks: Collection[int], files: Collection[Path], known: SourceFiles
) -> dict[str, FileCoverage]:
    """Each file's coverage, by name. Empty without binutils, or if `blocks` are another build's."""
    if not (shutil.which("objdump") and shutil.which("addr2line")):
        return {}
    places = _places(library)
    if not places.keys() >= set(blocks):
        return {}
    every: dict[Path | None, set[int]] = defaultdict(set)
    for name, number in {line for lines in places.values() for line in lines}:
        every[known.find(name)].add(number)
    reached = {(known.find(name), number) for block in blocks for name, number in places[block]}
    found = {}
    for file in filter(every.__contains__, files):
        texts = dict(enumerate(file.read_text(errors="replace").split("\n"), 1))
        missed = (number for number in sorted(every[file]) if (file, number) not in reached)
        shown = {number: texts.get(number, "").strip()[:_LONGEST_LINE] for number in missed}
        found[known.names[file]] = FileCoverage(len(every[file]), shown)
    return dict(sorted(found.items()))


@cache
def _places(library: Path) -> dict[int, list[Line]]:
    """Each block's line, and those of the calls through which it was inlined."""
    blocks = dict(_blocks(output_of("objdump", "--disassemble", "--no-show-raw-insn", library)))
    # A block is known by the address after its call, which may belong to the next line.
    calls = "\n".join(f"{block - 1:#x}" for block in blocks)
    command = ("addr2line", "--addresses", "--inlines", "-e", library)
    stacks = re.split(r"^0x[0-9a-f]+\n", output_of(*command, given=calls), flags=re.MULTILINE)[1:]
    return {
        block: [
            (name, int(n)) for name, n in re.findall(FILE_AND_LINE, stack) if n not in ("0", "?")
        ]
        if is_the_kernels
        else []
        for (block, is_the_kernels), stack in zip(blocks.items(), stacks, strict=True)
    }


def _blocks(listing: str) -> Iterator[tuple[int, bool]]:
    """Each block, and whether it is kernel code and not a registration or a UBSan failure path."""
    for function in listing.split("\n\n"):
        is_ours = bool(_STARTS_UP.search(function.partition("\n")[0]))
        instructions = _INSTRUCTION.findall(function)
        for at, (_, name, target) in enumerate(instructions[:-1]):
            if name in _CALLS and target == "__sanitizer_cov_trace_pc":
                leaves_to = next((to for _, _, to in instructions[at + 1 : at + 12] if to), "")
                is_failure = leaves_to.startswith("__ubsan_handle")
                yield int(instructions[at + 1][0], 16), not (is_ours or is_failure)
