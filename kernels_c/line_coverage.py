"""Which lines of an instrumented library a set of basic blocks reaches."""

import itertools
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from opwitness.kernels_c.architectures import objdump_for
from opwitness.kernels_c.source_files import SourceFiles
from opwitness.kernels_c.stacks import FILE_AND_LINE
from opwitness.kernels_c.toolchain import output_of
from opwitness.model.trace import FileCoverage

_INSTRUCTION = re.compile(r"^ +([0-9a-f]+):\t(\S+)[^<\n]*(?:<([\w.]+))?", re.MULTILINE)
_STARTS_UP = re.compile(
    r"ow_register_|_sub_[ID]_|module_[cd]tor|static_initialization|TORCH_LIBRARY|PyInit_|pybind11_(init|exec)"
)
_CALLS = ("call", "callq", "bl", "blx")
_LONGEST_LINE = 200

Line = tuple[str, int]


def line_coverage(
    library: Path,
    blocks: Collection[int],
    files: Collection[Path],
    known: SourceFiles,
    *,
    only_entered: bool = False,
) -> dict[str, FileCoverage]:
    """Each file's coverage, by name. Empty without binutils, or if `blocks` are another build's.

    With `only_entered`, a function counts only if one of the blocks is in it.
    """
    if not (shutil.which(objdump_for(library)) and shutil.which("addr2line")):
        return {}
    places, functions = _places(library)
    if not places.keys() >= set(blocks):
        return {}
    if only_entered:
        entered = {functions[block] for block in blocks}
        places = {block: lines for block, lines in places.items() if functions[block] in entered}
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
def _places(library: Path) -> tuple[dict[int, list[Line]], dict[int, int]]:
    """Each block's line with those of the calls through which it was inlined, and its function."""
    listing = output_of(objdump_for(library), "--disassemble", "--no-show-raw-insn", library)
    functions = [list(_blocks(each)) for each in listing.split("\n\n")]
    blocks = dict(itertools.chain(*functions))
    # A block is known by the address after its call, which may belong to the next line.
    calls = "\n".join(f"{block - 1:#x}" for block in blocks)
    command = ("addr2line", "--addresses", "--inlines", "-e", library)
    stacks = re.split(r"^0x[0-9a-f]+\n", output_of(*command, given=calls), flags=re.MULTILINE)[1:]
    places = {
        block: [
            (name, int(n)) for name, n in re.findall(FILE_AND_LINE, stack) if n not in ("0", "?")
        ]
        if is_the_kernels
        else []
        for (block, is_the_kernels), stack in zip(blocks.items(), stacks, strict=True)
    }
    return places, {block: at for at, each in enumerate(functions) for block, _ in each}


def _blocks(function: str) -> Iterator[tuple[int, bool]]:
    """Each block, and whether it is kernel code and not a registration or a UBSan failure path."""
    is_ours = bool(_STARTS_UP.search(function.partition("\n")[0]))
    instructions = _INSTRUCTION.findall(function)
    for at, (_, name, target) in enumerate(instructions[:-1]):
        if name in _CALLS and target == "__sanitizer_cov_trace_pc":
            leaves_to = next((to for _, _, to in instructions[at + 1 : at + 12] if to), "")
            is_failure = leaves_to.startswith("__ubsan_handle")
            yield int(instructions[at + 1][0], 16), not (is_ours or is_failure)
