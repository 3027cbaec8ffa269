"""Finds code whose loads and stores ASan may not check."""

import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from opwitness.kernels_c import toolchain
from opwitness.kernels_c.architectures import objdump_for
from opwitness.kernels_c.compiling import Object

_INTRINSICS = re.compile(r"\w*intrin\.h|arm_(neon|sve|sme|mve)\.h|riscv_vector\.h|altivec\.h")
_UNCHECKED_TEXT = re.compile(rb"\b(__)?asm(__)?\b|__builtin_(ia32|nontemporal|masked)|no_sanitize")
# From -O2 on, a compiler may turn a loop into gathers and masked loads before it adds the checks.
_VECTORIZES = re.compile(r"-O([2-9s]|fast)$|-f(tree-(loop-|slp-)?)?vectorize")
_DROPS_ASAN = re.compile(r"-fno-sanitize=.*\b(address|all)\b")
_SVE_OPERAND = re.compile(r"\bz\d+\.[bhsdq]\b|\bp\d+\.[bhsd]\b|\t(cnt[bhwd]|rdvl)\t")


def escapes_asan(compiled: Object) -> bool:
    """Whether it may have intrinsics, assembly or vectorized loops, or has turned ASan off."""
    return (
        any(map(_INTRINSICS.fullmatch, compiled.system_headers))
        or any(_VECTORIZES.match(flag) or _DROPS_ASAN.match(flag) for flag in compiled.flags)
        or any(
            _UNCHECKED_TEXT.search(file.read_bytes())
            for file in (compiled.source, *compiled.included)
        )
    )


def may_use_sve(binaries: Iterable[Path]) -> bool:
    """Whether any of these aarch64 files has an SVE instruction. Without objdump, any may."""
    return any(
        not shutil.which(objdump := objdump_for(each))
        or _SVE_OPERAND.search(toolchain.output_of(objdump, "-d", "--no-show-raw-insn", each))
        for each in binaries
    )
