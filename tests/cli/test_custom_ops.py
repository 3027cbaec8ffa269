"""Ops with no record: from their schemas, from examples, and in models."""

import json
import random
import shutil
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import torch

import opwitness
from opwitness.fuzz.generation.draw import RandomDraw
from opwitness.fuzz.generation.strategies.tensors import split_payloads
from opwitness.fuzz.ops.inferred.template import Template
from opwitness.model.supported import parse_supported
from opwitness.oracles.pytorch.internals import parse_schema
from support import EXAMPLES, longs, read_run, script_fails, tensor

SEEDED = ("--seed", 1, "--out", "run", "--target", "torch")


def write_ops(source):
    Path("ops.py").write_text("import torch\nfrom torch import Tensor\n" + textwrap.dedent(source))
    return "--import", "ops.py"


def summary():
    return {(f["op"], f["path"], f["kind"]): f for f in read_run("run")["findings"]}


@pytest.mark.thorough
def test_a_wrong_fake_and_ignored_strides_are_found_with_no_record(cli):
    shutil.copytree(EXAMPLES / "custom_op", ".", dirs_exist_ok=True)
    assert cli("fuzz", "--cases", 1500, *SEEDED).code == 1
    found = summary()
    assert set(found) == {
        ("example.row_norms.default", "fake", "dtype"),
        ("example.scale.default", "eager", "value"),
    }
    assert "float16 or bfloat16" in found["example.row_norms.default", "fake", "dtype"]["trigger"]
    assert read_run("run")["ops"]["example.project.default"]["compared"] > 500

    assert cli("corpus", "add", "run").code == 0
    assert "2 with known defects" in cli("gate").out


def test_a_case_describes_an_op_that_is_not_loaded(cli):
    stored = {"op": "gone::f", "args": {"x": {"dtype": "float32", "shape": [], "values": [1]}}}
    Path("corpus").mkdir()
    Path("corpus/a.json").write_text(json.dumps(stored))
    assert "--import loads a custom op" in cli("corpus", "list").err
    Path("corpus/a.json").write_text(json.dumps(stored | {"schema": "gone::f(Tensor x) -> Tensor"}))
    assert cli("corpus", "list").code == 0
    assert "nothing was compared" in cli("gate", "--target", "torch").err
    assert "is not loaded" in cli("replay", "corpus/a.json", "--target", "torch").err
    for schema, cause in (
        ("gone::f(", "is not the schema"),
        ("gone::g() -> ()", "describes gone.g"),
    ):
        Path("corpus/a.json").write_text(json.dumps(stored | {"schema": schema}))
        assert cause in cli("corpus", "list").err


@pytest.mark.thorough
def test_correct_ops_of_many_kinds_give_no_finding(cli):
    flags = write_ops("""
        def op(name, mutates_args=()):
            return torch.library.custom_op(f"sound::{name}", mutates_args=mutates_args)

        @op("noisy")
        def noisy(x: Tensor) -> Tensor:
            return x + torch.rand_like(x)
        noisy.register_fake(lambda x: x + torch.rand_like(x))

        @op("total")  # It has no fake, and sums in an order that follows the strides.
        def total(xs: list[Tensor]) -> Tensor:
            return sum(x.float().sum() for x in xs)

        @op("double_", mutates_args=["x"])
        def double_(x: Tensor, times: int = 1) -> None:
            x.add_(x * times)

        @op("pick")
        def pick(table: Tensor, indices: Tensor) -> tuple[Tensor, int]:
            return table.contiguous().index_select(0, indices), 7
        pick.register_fake(lambda table, indices: (table.contiguous().index_select(0, indices), 7))

        torch.library.define("sound::nested", "(int[][] sizes) -> Tensor")
        torch.library.impl("sound::nested", "cpu", lambda sizes: torch.ones(1))
    """)
    assert cli("fuzz", "sound.*", "--cases", 1000, *SEEDED, *flags).code == 0
    run = read_run("run")
    assert run["findings"] == [] and len(run["ops"]) == 4
    assert all(tally["compared"] > 200 for tally in run["ops"].values())
    assert "cannot hold one of its arguments" in cli("fuzz", "nested", *flags).err
    assert "--target torch" in cli("fuzz", "noisy", *flags).err


@pytest.mark.thorough
def test_recorded_examples_reach_what_a_schema_cannot(cli):
    flags = write_ops("""
        @torch.library.custom_op("narrow::bags", mutates_args=())
        def bags(rows: Tensor, cuts: Tensor, magic: int) -> Tensor:
            torch._check(magic == 12345 and rows.ndim == 2)
            parts = rows.split(cuts.diff().tolist())
            return torch.stack([each.sum(0, dtype=torch.float32) for each in parts])

        @bags.register_fake
        def _(rows, cuts, magic):
            return rows.new_empty(cuts.shape[0] - 1, rows.shape[1])
    """)
    assert (
        "nothing was compared" in cli("fuzz", "bags", "--cases", 50, *flags, "--target=torch").err
    )
    with opwitness.record_examples("examples") as files:
        for scale in (1, 2):
            torch.ops.narrow.bags(torch.ones(7, 5) * scale, torch.tensor([0, 2, 2, 7]), 12345)
        with pytest.raises(RuntimeError):
            torch.ops.narrow.bags(torch.ones(9), torch.tensor([0, 9]), 0)
    assert files == list(Path("examples").iterdir()) and len(files) == 1

    assert cli("fuzz", "bags", "--cases", 1000, "--examples", "examples", *SEEDED, *flags).code == 1
    (finding,) = summary().values()
    assert (finding["path"], finding["kind"]) == ("fake", "dtype") and finding["elements"] < 10
    assert read_run("run")["ops"]["narrow.bags.default"]["compared"] > 900


def test_a_template_keeps_sizes_and_integers_in_step():
    schema = parse_schema(
        "t::f(Tensor table, Tensor ids, Tensor cuts, Tensor counts, Tensor order, Tensor packed, "
        "SymInt total) -> Tensor"
    )
    args = {
        "table": tensor(np.ones((11, 5))),
        "ids": longs([10, 0, 3, 3, 1, 2, 9]),
        "cuts": longs([0, 2, 2, 7]),
        "counts": longs([2, 0, 5]),
        "order": longs([2, 0, 1]),
        "packed": tensor(np.arange(11 * 13).reshape(11, 13), "uint8"),
        "total": 35,
    }
    template, source, shapes = Template(schema, args), random.Random(0), set()
    for _ in range(200):
        draw = RandomDraw(source, 1)
        draw.supported = parse_supported("contiguous", "t.f")
        (call,) = split_payloads(template.vary(draw), 1)
        (rows, columns), ids = call["table"].shape, call["ids"].flat
        assert template.admits(call) and ids.max() < rows
        assert call["cuts"].flat[-1] == call["counts"].flat.sum() == len(ids)
        assert sorted(call["order"].flat) == list(range(call["cuts"].numel - 1))
        assert call["packed"].shape == (rows, 13) and not (call["packed"].array[:, 0] % 13).any()
        assert call["total"] == len(ids) * columns
        shapes.add((rows, columns, len(ids)))
    assert len(shapes) > 50
    assert not template.admits(args | {"cuts": longs([0, 2, 2, 6])})
    assert not template.admits(args | {"order": longs([0, 0, 1])})


def test_a_declared_op_is_judged_against_its_reference(cli):
    flags = write_ops("""
        import opwitness

        @torch.library.custom_op("declared::halve", mutates_args=())
        def halve(x: Tensor) -> Tensor:
            return x.contiguous() // 2

        opwitness.declare_op(
            halve,
            reference=lambda x: x.div(2, rounding_mode="trunc"),
            calls=lambda draw: {"x": draw.tensor(torch.int32, [draw.size()])},
            rules={"int32": lambda args: args["x"].dtype == "int32"},
            compare="exact",
        )
    """)
    assert cli("fuzz", "halve", "--cases", 200, *SEEDED, *flags).code == 1
    (finding,) = summary().values()
    assert (finding["kind"], finding["witness"]) == ("value", "x = int32[1] {-1}")


@pytest.mark.thorough
def test_a_model_brings_its_ops_and_its_shapes(cli):
    class Model(torch.nn.Module):
        def forward(self, x):
            return x.relu().sin() + 1

    torch.export.save(torch.export.export(Model(), (torch.ones(3, 777).half(),)), "m.pt2")
    Path("k.py").write_text(
        "KERNELS = {'aten.relu': lambda x: x.relu() + (x.shape == (3, 777) and x.itemsize == 2),\n"
        "           'aten.cos': lambda x: x}\n"
    )
    result = cli("fuzz", "--model", "m.pt2", "--cases", 100, *SEEDED, "--target", "python:k.py")
    assert "since the target lacks it: aten.add.Tensor, aten.sin.default." in result.out
    assert list(read_run("run")["ops"]) == ["aten.relu.default"]
    assert ("aten.relu.default", "kernel", "value") in summary()

    Path("bad.pt2").write_text("not a model")
    result = cli("fuzz", "--model", "bad.pt2", "--target", "torch")
    assert result.code == 2 and "cannot load the model" in result.err


def test_another_package_adds_a_target(cli, monkeypatch, tmp_path):
    site = tmp_path / "site"
    (site / "acme-1.0.dist-info").mkdir(parents=True)
    (site / "acme-1.0.dist-info/METADATA").write_text("Name: acme\nVersion: 1.0\n")
    (site / "acme-1.0.dist-info/entry_points.txt").write_text(
        "[opwitness.targets]\nacme = acme_target:load\n"
    )
    (site / "acme_target.py").write_text(
        "SUPPORTS = {'aten.neg': 'float32'}\n"
        "def load(place):\n"
        "    return {'aten.neg': lambda x, shift=float(place): shift - x}\n"
    )
    monkeypatch.syspath_prepend(site)
    assert cli("fuzz", "--cases", 100, *SEEDED, "--target", "acme:1").code == 1
    (finding,) = summary().values()
    assert read_run("run")["versions"]["acme"] == "1.0"
    assert script_fails(Path("run", finding["repro"]))
    assert "could not convert" in cli("ops", "--target", "acme:x").err
    (site / "acme_target.py").write_text("load = lambda place: {'aten.neg': lambda x: -x}")
    monkeypatch.delitem(sys.modules, "acme_target", raising=False)
    assert not script_fails(Path("run", finding["repro"]))
