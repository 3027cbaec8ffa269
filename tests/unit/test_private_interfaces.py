"""What we rely on in torch and Hypothesis that they do not promise. A failure names what moved."""

import re
from pathlib import Path

import pytest
import torch

import opwitness
from opwitness.fuzz.generation import hypothesis_bridge as bridge
from opwitness.oracles.pytorch import internals, symbolic_sizes

ADD = "aten.add.Tensor"
PRIVATE = re.compile(
    r"^(?![^#\n]*[\"'`]).*\b(torch(\.\w+)*\._(?!_)|fx\.experimental|hypothesis\.(internal|config))",
    re.MULTILINE,
)


def test_they_are_used_in_these_files_alone():
    home = Path(opwitness.__file__).parent
    files = [file for folder in home.iterdir() for file in folder.resolve().rglob("*.py")]
    sources = {file: re.sub(r"\bops\.\w+\.", "ops_", file.read_text()) for file in files}
    assert {file.name for file, source in sources.items() if PRIVATE.search(source)} == {
        "internals.py",
        "fake_cache.py",
        "symbolic_sizes.py",  # Apart, because repros hold a copy of it.
        "registrations.py",
        "fallbacks.py",
        "hypothesis_bridge.py",
        "examples_run.py",
    }


@pytest.fixture(scope="module")
def custom():
    @torch.library.custom_op("private::twice", mutates_args=())
    def twice(x: torch.Tensor) -> torch.Tensor:
        return x * 2

    return twice


def fake_sum():
    tensor = internals.as_fake(torch.empty(2, 3, device="meta").t())
    with internals.faking():
        result = tensor + tensor
    return result.stride() == (1, 3) and result.is_cpu and not internals.holds_data(result)


def fake_nonzero():
    with pytest.raises(internals.NEEDS_SYMBOLS), internals.fake_mode():
        internals.as_fake(torch.empty(2, device="meta")).nonzero()
    return True


def traced():
    first, later = ({"self": torch.empty(n), "other": torch.empty(n)} for n in (2, 5))
    evaluate = symbolic_sizes.trace(internals.find_op(ADD), first, (), symbolic=True)
    return evaluate(later)[0].shape == (5,)


def enumerators():
    defaults = [p.default for p in internals.schema_of("aten.randperm.default").parameters]
    return "int64" in defaults and internals.schema_of("aten.contiguous.default").parameters[
        1
    ].default == ("contiguous_format")


TORCH = {
    "OpOverload._schema": lambda _: internals.schema_of("aten.add.out").outs == ("out",),
    "_C.parse_schema": lambda _: internals.parse_schema("a::b(int[] x) -> Tensor").returns == 1,
    "_jit_get_schemas_for_operator": lambda _: ADD in internals.overloads_of("aten.add"),
    "_dispatch_get_all_op_names": lambda _: ADD in internals.registered_ops(),
    "_dispatch_has_kernel": lambda _: internals.has_kernel(ADD, "CPU"),
    "decomposition_table": lambda _: internals.find_decomposition(ADD),
    "the default tables": lambda _: (
        [
            internals.decomposition_tables(f"aten.{name}")
            for name in ("roll.default", "select_scatter.default", "native_layer_norm.default")
        ]
        == [("export", "Inductor"), ("export",), ("Inductor",)]
    ),
    "Inductor's own decompositions": lambda _: internals.decomposition_tables(ADD) == (),
    "CustomOpDef._opoverload": lambda op: internals.name_of(internals.unwrapped(op)),
    "OPDEFS and _abstract_fn": lambda _: not internals.has_fake_kernel("private.twice.default"),
    "FakeTensor's constructor": lambda _: fake_sum(),
    "FakeTensorMode.cache_enabled": lambda _: "cache_enabled" in vars(internals.FakeTensorMode()),
    "DynamicOutputShapeException": lambda _: fake_nonzero(),
    "ShapeEnv": lambda _: traced(),
    "enumerators in schemas": lambda _: enumerators(),
}


@pytest.mark.parametrize("name", TORCH)
def test_torch(custom, name):
    assert TORCH[name](custom), f"{name} has changed in torch {torch.__version__}"


def test_hypothesis_still_mixes_in_constants_where_we_stop_it():
    source = Path(bridge.providers.__file__).read_text()
    assert source.count("_get_local_constants()") > 1, "providers._get_local_constants has moved"


def test_hypothesis_shrinks_what_our_backend_replays():
    seen = []

    def is_interesting(pair):
        seen.append(pair)
        return pair[0] and pair[1] >= 7001

    def generate(draw):
        return draw.chance(0.001), draw.integer(0, 10**6)

    strategy = bridge.as_strategy(generate, n_payloads=1, payload_seed=0)
    bridge.shrink(strategy, [True, 123456], is_interesting)
    assert (True, 123456) in seen[:2], "a backend no longer gives the second example"
    assert (True, 7001) in seen, "a backend's failure is no longer shrunk"
