"""The statements with which a Python repro loads the user's code."""

from pathlib import PurePosixPath

from opwitness.model.finding import Finding
from opwitness.model.origin import PythonOrigin
from opwitness.reports.repro.common import ReproContext

_USUAL_SETTINGS = (
    "# Undo what that may have set, as PyTorch's own ops are judged without it.",
    "torch.set_default_dtype(torch.float32)",
    "torch.set_default_device(None)",
    "torch.set_flush_denormal(False)",
    "torch.set_autocast_enabled('cpu', False)",
)


def calls_python_kernel(finding: Finding, setting: ReproContext) -> bool:
    return finding.signature.symptom.path == "kernel" and isinstance(setting.origin, PythonOrigin)


def loading(finding: Finding, setting: ReproContext) -> list[str]:
    """They define `kernel` if a Python kernel is at fault. With no code to load, there are none."""
    op, origin = finding.schema.op, setting.origin
    is_torchs = op.startswith(("aten.", "quantized."))
    places = [*dict.fromkeys((*setting.imports, *(() if is_torchs else setting.target_imports)))]
    if not calls_python_kernel(finding, setting):
        lines = [line for place in places for line in _load(place)]
        return [*lines, *_USUAL_SETTINGS] if lines and is_torchs else lines

    assert isinstance(origin, PythonOrigin)
    kernel = f"kernel = importlib.import_module({origin.module!r}).{origin.table}"
    if origin.file:
        kernel = f'kernel = runpy.run_path({origin.file!r})["KERNELS"]'
    # A file that registers ops cannot run twice.
    lines = [line for place in places if place != origin.file for line in _load(place)]
    return [*lines, _search_first(origin.folder), f"{kernel}[{origin.keys[op]!r}]"]


def _load(place: str) -> list[str]:
    if not place.startswith("/"):
        return [f"importlib.import_module({place!r})"]
    return [_search_first(str(PurePosixPath(place).parent)), f"runpy.run_path({place!r})"]


def _search_first(folder: str) -> str:
    """As `python FILE` does, so that a file's neighbours win over installed copies."""
    return f"sys.path.insert(0, {folder!r})"
