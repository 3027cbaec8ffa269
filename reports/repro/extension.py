"""What a Python repro needs in order to run a PyTorch extension under ASan."""

import shlex

from msgspec.structs import replace

from opwitness.kernels_c.protocol import Placement
from opwitness.kernels_c.sanitizer_log import guard_side
from opwitness.model.case import Args, tensors_in
from opwitness.model.finding import Finding
from opwitness.model.origin import ExtensionOrigin
from opwitness.model.outcome import FILL
from opwitness.reports.repro.building import Build
from opwitness.reports.repro.common import ReproContext, kind_shown
from opwitness.reports.repro.rendering import Variables

LIBRARY = "OPWITNESS_EXTENSION"  # The variable that holds the path of the built library.
_ASAN_OPTIONS = "detect_leaks=0"
_FILL_OPTIONS = f":malloc_fill_byte={FILL}:max_malloc_fill_size={2**31 - 1}"
_PLACEMENTS = {"end": Placement.FLUSH_END, "start": Placement.GUARDED_START}


def extension_of(
    finding: Finding, context: ReproContext, *, is_brief: bool = False
) -> ExtensionOrigin | None:
    """The extension as this finding's repro builds it: with guard pages only if one was touched."""
    if not context.extension:
        return None
    is_guarded = guard_side(finding.problem.detail) is not None
    return replace(context.extension, is_guarded=is_guarded, is_brief=is_brief)


def variables_for(finding: Finding, context: ReproContext, extension: ExtensionOrigin) -> Variables:
    """For python/extension.py.j2."""
    side, malloc = guard_side(finding.problem.detail), Placement.GUARDED_MALLOC
    tentative = [int(each | malloc) for each in _PLACEMENTS.values()]
    return {
        "build": Build.of(extension, finding.case.op, context.project),
        "compiler": extension.program,
        "asan_options": _asan_options(finding),
        "guarded_placements": (*tentative, int(Placement.ALIGNED_END)),
        "placement": side and int(_PLACEMENTS[side] | malloc),
        "on_heap": int(Placement.ON_HEAP),
        "checked_inputs": [_inputs_to_check(finding, args) for args in finding.case.calls],
        "LIBRARY": LIBRARY,
        "PLACEMENT": "OPWITNESS_PLACEMENT",
    }


def _asan_options(finding: Finding) -> str:
    """Glibc's filling of new memory is gone under ASan, which has its own."""
    return _ASAN_OPTIONS + ("" if kind_shown(finding).kills_process else _FILL_OPTIONS)


def _inputs_to_check(finding: Finding, args: Args) -> list[str]:
    """The labels of the inputs whose gaps and spare room could hide the defect."""
    if not kind_shown(finding).kills_process:
        return []
    specs = ((label, tensor.spec) for label, tensor in tensors_in(args))
    return [k for k, spec in specs if not (spec.is_plain or spec.is_far or spec.is_tail_only)]


def run_words(finding: Finding, extension: ExtensionOrigin) -> list[str]:
    """The shell's words that run a bug report's script, which is in `$BUILD` with the library."""
    asked = (shlex.join([*extension.program, f"-print-file-name={e}"]) for e in extension.runtimes)
    return [
        f'LD_PRELOAD="{" ".join(f"$({each})" for each in asked)}"',
        f"ASAN_OPTIONS={_asan_options(finding)}",
        f'{LIBRARY}="$BUILD/repro"',
        'python "$BUILD/repro.py"',
    ]
