"""Which lines of an instrumented library a set of basic blocks reaches."""

import itertools
import re
import shutil
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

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
_BRANCHES = re.compile(r"j|[ct]bn?z|b(\.|eq|ne|[gl][te]|hi|ls|c[cs]|mi|pl)")
_LEAVES = re.compile(r"jmp|ret|(b|br|bx)(\.[nw])?$|pop")
_LONGEST_LINE = 200

Line = tuple[str, int]


class _Block(NamedTuple):
    function: int
    is_the_kernels: bool  # It is neither a registration nor a UBSan failure path.
    instructions: tuple[int, ...]  # The addresses of those that surely run with it.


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
    every_block = _blocks_of(library)
    if not every_block.keys() >= set(blocks):
        return {}
    entered = {every_block[each].function for each in blocks}
    counted = [
        address
        for address, block in every_block.items()
        if block.is_the_kernels and (block.function in entered or not only_entered)
    ]
    # A block is known by the address after its call, which may belong to the next line.
    starts = _lines_at(library, [each - 1 for each in {*counted, *blocks}])
    every: dict[Path | None, set[int]] = defaultdict(set)
    for name, number in {line for each in counted for line in starts[each - 1]}:
        every[known.find(name)].add(number)
    # One line may start a block in one instance of a template, and lie within a block in another.
    within = _lines_at(library, [at for each in blocks for at in every_block[each].instructions])
    run = {line for each in blocks for line in starts[each - 1]}.union(*within.values())
    reached = {(known.find(name), number) for name, number in run}
    found = {}
    for file in filter(every.__contains__, files):
        texts = dict(enumerate(file.read_text(errors="replace").split("\n"), 1))
        missed = (number for number in sorted(every[file]) if (file, number) not in reached)
        shown = {number: texts.get(number, "").strip()[:_LONGEST_LINE] for number in missed}
        found[known.names[file]] = FileCoverage(len(every[file]), shown)
    return dict(sorted(found.items()))


def _lines_at(library: Path, addresses: Sequence[int]) -> dict[int, list[Line]]:
    """Each address's line, and those of the calls through which it was inlined."""
    command = ("addr2line", "--addresses", "--inlines", "-e", library)
    said = output_of(*command, given="\n".join(map(hex, addresses)))
    stacks = re.split(r"^0x[0-9a-f]+\n", said, flags=re.MULTILINE)[1:]
    return {
        address: [
            (name, int(n)) for name, n in re.findall(FILE_AND_LINE, stack) if n not in ("0", "?")
        ]
        for address, stack in zip(addresses, stacks, strict=True)
    }


@cache
def _blocks_of(library: Path) -> dict[int, _Block]:
    listing = output_of(objdump_for(library), "--disassemble", "--no-show-raw-insn", library)
    functions = enumerate(listing.split("\n\n"))
    return {at: block for number, text in functions for at, block in _blocks_in(number, text)}


def _blocks_in(function: int, listing: str) -> Iterator[tuple[int, _Block]]:
    is_ours = bool(_STARTS_UP.search(listing.partition("\n")[0]))
    instructions = _INSTRUCTION.findall(listing)
    starts = [
        at + 1
        for at, (_, name, target) in enumerate(instructions[:-1])
        if name in _CALLS and target == "__sanitizer_cov_trace_pc"
    ]
    for start, following in itertools.pairwise([*starts, len(instructions) + 1]):
        leaves_to = next((to for _, _, to in instructions[start : start + 11] if to), "")
        is_failure = leaves_to.startswith("__ubsan_handle")
        # Only the sanitizers' checks branch within a block, and they fall through if all is well.
        own = instructions[start : following - 1]
        last = max((at for at, (_, name, _) in enumerate(own) if _BRANCHES.match(name)), default=0)
        run = itertools.takewhile(lambda each: not _LEAVES.match(each[1]), own[:last] or own)
        addresses = tuple(int(address, 16) for address, _, _ in run)
        address = int(instructions[start][0], 16)
        yield address, _Block(function, not (is_ours or is_failure), addresses)
