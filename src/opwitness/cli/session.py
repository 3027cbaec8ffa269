"""What commands share once a target is loaded."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from opwitness.cli import options
from opwitness.cli.messages import warn
from opwitness.errors import OpwitnessError
from opwitness.fuzz.corpus.files import Listing, is_run_folder, list_cases
from opwitness.fuzz.corpus.known import KnownDefects
from opwitness.fuzz.engine.target_options import TargetOptions
from opwitness.kernels_c.architectures import ARCHITECTURES, NATIVE
from opwitness.kernels_c.options import DEFAULTS
from opwitness.model.run import read_run
from opwitness.model.target_names import located, located_path, names_a_file
from opwitness.oracles.runner import Runner
from opwitness.oracles.targets.registry import may_run_on_a_device
from opwitness.reports.repro.common import ReproContext


def options_for(
    target: str,
    imports: Sequence[str],
    timeout: float | None,
    *,
    judges: bool = True,
    arch: str | None = None,
    device: str | None = None,
) -> TargetOptions:
    """The options of a target, with the configured build and, if it `judges` cases, contracts.

    `arch` and `device` are those to take if no flag gives them, in place of the configured ones.
    """
    context = click.get_current_context()
    configured, flag = context.default_map or {}, context.meta.get(options.ARCH)
    build = configured.get("build", DEFAULTS)
    if target.partition(":")[0] not in ("bundled", "c") and flag not in (None, NATIVE):
        raise click.UsageError(f"--arch needs a C target, bundled or c:PATH, and not {target}")
    # The bundled kernels ignore the rest of [c], which describes the user's own.
    chosen = flag or (arch if arch is not None else build.arch if target.startswith("c:") else "")
    return TargetOptions(
        target,
        tuple(imports),
        timeout,
        build.for_arch("" if chosen == NATIVE else chosen),
        contracts=configured.get("contracts", ()) if judges else (),
        is_configured_otherwise=configured.get("target", target) != target,
        device=_device_for(target, device),
    )


def _device_for(target: str, preferred: str | None) -> str:
    """Empty for the CPU. A flag's target that runs only there ignores the configured device."""
    device = click.get_current_context().meta.get(options.DEVICE) or ""
    if _source_of("device") is not ParameterSource.COMMANDLINE:
        if preferred is not None:
            device = preferred
        elif _source_of("target") is ParameterSource.COMMANDLINE and not may_run_on_a_device(
            target
        ):
            device = ""
    return "" if device.partition(":")[0] == "cpu" else device


def _source_of(parameter: str) -> ParameterSource | None:
    return click.get_current_context().get_parameter_source(parameter)


def has_default_target() -> bool:
    """Whether neither a flag nor the configuration names one."""
    return _source_of("target") is ParameterSource.DEFAULT


def run_of(place: Path) -> Path | None:
    """The run's folder that this is, or whose witness it is."""
    place = place.absolute()
    is_witness = place.name == "case.json" and place.parent.parent.name == "findings"
    folder = place.parents[2] if is_witness else place
    return folder if is_run_folder(folder) else None


def options_to_replay(places: Sequence[Path], setup: TargetOptions) -> TargetOptions:
    """The options for replaying. A run's witnesses use its own target, unless a flag is given."""
    folders = list(dict.fromkeys(filter(None, map(run_of, places))))
    if not folders or _source_of("target") is ParameterSource.COMMANDLINE:
        return setup
    (own, own_imports, arch, device), *others = dict.fromkeys(map(_code_of_run, folders))
    if others:
        raise OpwitnessError("these runs are of different targets; name one with --target")
    return options_for(own, setup.imports or own_imports, setup.timeout, arch=arch, device=device)


def _code_of_run(folder: Path) -> tuple[str, tuple[str, ...], str, str]:
    """A run's target, imports, architecture and device.

    It may come from anywhere, so the code must be the user's own.
    """
    run, file = read_run(folder), folder / "run.json"
    target = located(run.target, file)
    imports = tuple(
        located_path(each, file) if names_a_file(each) else each for each in run.imports
    )
    for place in (target.rpartition(":")[2], *imports):
        path = Path(os.path.expanduser(place)).resolve()  # noqa: PTH111
        if not path.exists():
            continue
        is_ours = path.is_relative_to(Path.cwd()) or path.stat().st_uid == os.getuid()
        is_brought = folder.resolve() != Path.cwd() and path.is_relative_to(folder.resolve())
        if is_brought or not is_ours:
            raise OpwitnessError(
                f"the run in {folder} names {place}, which is not your own code; "
                "--target and --import run it all the same"
            )
    return target, imports, run.arch if run.arch in ARCHITECTURES else "", run.device


def require_fitting_target(listing: Listing) -> None:
    """Refuse another target's cases if none is named, since the bundled one would pass them."""
    if not has_default_target():
        return
    # PyTorch's own defects are recorded against it under every target.
    named = [
        {*each.targets, *(entry.target for entry in each.expect if entry.target != "torch")}
        for each in listing.cases.values()
    ]
    others = sorted(set().union(*named) - {"bundled"})
    own_code = [name for name in others if name.startswith(("c:", "extension:", "python:"))]
    if own_code or (named and all(names and "bundled" not in names for names in named)):
        raise OpwitnessError(
            f"these cases were made for {', '.join((own_code or others)[:3])}, and no target is "
            "named; give --target, or `target` in opwitness.toml"
        )


def repro_context(runner: Runner, imports: Sequence[str]) -> ReproContext:
    target = runner.target
    places = [
        str(Path(each).expanduser().resolve()) if names_a_file(each) else each for each in imports
    ]
    origin = target.executor.origin if target.executor else None
    extension = target.host.origin if target.host else None
    return ReproContext(target.environment, origin, tuple(places), target.imports, extension)


def known_defects(
    folder: Path, runner: Runner, ops: Collection[str], *, named: bool
) -> KnownDefects:
    """The corpus's defects. A missing corpus only makes more findings new, so it is no error."""
    if named and not folder.is_dir():
        warn(f"{folder} is not a folder, so no defect is known")
    listing = list_cases([folder] if folder.is_dir() else [])
    if named:
        listing.require_readable()
    # A folder that nobody named may be another tool's.
    for error in listing.errors.values():
        warn(error)
    return KnownDefects.listed_in(listing, runner.target.environment, ops)
