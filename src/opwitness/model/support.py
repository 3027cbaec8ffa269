"""The cells of the support matrix. Each is a dtype and a layout, as in "float16 strided"."""

from collections.abc import Iterable

from opwitness.model import argument_roles
from opwitness.model.dtypes import DTYPES
from opwitness.model.extent import Extent
from opwitness.model.routes import ODDLY_STRIDED, Features, Route, unplaced

CONTIGUOUS, CHANNELS_LAST, STRIDED = LAYOUTS = ("contiguous", "channels-last", "strided")

_FACTORY_DTYPE = "float32"


def cell_for(dtype: object, layouts: Iterable[str | None]) -> str:
    """The cell of a call, from its first tensor's dtype and the layouts of all its tensors."""
    unusual = set(layouts) - {None, ODDLY_STRIDED}
    layout = CHANNELS_LAST if unusual == {CHANNELS_LAST} else STRIDED if unusual else CONTIGUOUS
    return f"{dtype or _FACTORY_DTYPE} {layout}"


def cells_of(features: Features, extent: Extent | None, route: Route | None = None) -> set[str]:
    """The cells of a witness in every dtype in which it fails. A `route` adds what it names."""
    if not features:
        return set()
    labels = [
        label
        for label, _, aspect in (name.rpartition(".") for name in features)
        if aspect == "dtype" and " " not in label and not argument_roles.is_condition(label)
    ]
    leading, route = f"{labels[0]}.dtype" if labels else "dtype", route or {}
    seen = extent.dtypes.get(unplaced(leading).removesuffix(".dtype"), ()) if extent else ()
    dtypes = {features.get(leading), *DTYPES.keys() & {*seen, *route.get(leading, ())}}
    named = {each for label in labels for each in route.get(f"{label}.layout", ())}
    own = [features.get(f"{label}.layout") for label in labels]
    layouts: list[list[str | None]] = [[each] for each in named - {ODDLY_STRIDED}] or [own]
    return {cell_for(dtype, each) for dtype in dtypes for each in layouts}
