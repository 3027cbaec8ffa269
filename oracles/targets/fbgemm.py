"""FBGEMM's CPU and fake kernels, which its package registers as torch ops."""

import importlib.util

from opwitness.errors import OpwitnessError
from opwitness.oracles.loading.user_code import import_quietly
from opwitness.oracles.pytorch import internals
from opwitness.oracles.targets.target import Target
from opwitness.system import extras

_MODULE = "fbgemm_gpu"
# Torch's own ops on the same row formats, which it implements with FBGEMM.
_TORCHS = "quantized.embedding_bag_"


def load_fbgemm() -> Target:
    if importlib.util.find_spec(_MODULE) is None:
        raise OpwitnessError(f"FBGEMM is not installed; {extras.how_to_install('fbgemm')}")
    with extras.loading("fbgemm"):
        version = import_quietly(_MODULE).__version__
    names = internals.registered_ops()
    own = frozenset(name for name in names if name.startswith("fbgemm."))
    return Target(
        "fbgemm",
        ops=own | {name for name in names if name.startswith(_TORCHS)},
        own_ops=own,
        versions={"fbgemm": str(version)},
        imports=(_MODULE,),
    )
