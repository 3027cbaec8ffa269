"""Loads torch, the user's code and the target: the slow start that most commands share."""

from collections.abc import Sequence

import torch

from opwitness.kernels_c.options import DEFAULTS, BuildOptions
from opwitness.oracles.loading.imports import Declare, Records, declare_nothing, load_imports
from opwitness.oracles.pytorch.fake_calls import warm_up, warm_up_tracing
from opwitness.oracles.runner import DEFAULT_TIME_LIMIT, Runner
from opwitness.oracles.targets.registry import (
    load_target,
    may_run_on_a_device,
    not_for_a_device,
    prelude_of,
)
from opwitness.system.child import keep_freed_memory
from opwitness.system.environment import collect_seldom, freeze_objects
from opwitness.system.host import require_usable_host


def prepare() -> None:
    """Make this process one that is cheap to fork."""
    require_usable_host()
    warm_up()
    freeze_objects()
    collect_seldom()
    keep_freed_memory()


def open_runner(
    target: str,
    imports: Sequence[str],
    timeout: float | None,
    build: BuildOptions = DEFAULTS,
    records: Records = dict,
    declare: Declare = declare_nothing,
    device: str = "",
) -> Runner:
    require_usable_host()
    if device and not may_run_on_a_device(target):
        raise not_for_a_device(target)
    prelude = prelude_of(target, build)
    prepare()
    user_code = load_imports(imports, records, declare, prelude)
    loaded = load_target(target, build, user_code, device)
    runner = Runner(loaded, timeout or DEFAULT_TIME_LIMIT)
    if runner.target.space.symbolic:
        warm_up_tracing()
    torch.set_num_threads(1)  # Again, since a target's package may have raised it.
    freeze_objects()
    return runner
