"""Neither a model file nor another user's configuration gets to run code."""

import io
import json
import os
import zipfile
from pathlib import Path

import pytest
import torch

from opwitness.fuzz.ops.inferred.model_file import calls_in_model
from support import read_run

FUZZ = ("fuzz", "--target", "torch", "--cases", 5, "--seed", 1, "--jobs", 1, "--out", "run")
TOUCH = "__import__('pathlib').Path('MARKER').touch()"
STRANGER = 65534
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("MARKER"),)


@pytest.fixture(scope="module")
def members():
    file, sizes = io.BytesIO(), ({0: torch.export.Dim("rows")},)
    model = torch.nn.Sequential(torch.nn.ReLU(), torch.nn.Linear(3, 2))
    torch.export.save(torch.export.export(model, (torch.ones(4, 3),), dynamic_shapes=sizes), file)
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def write_model(members, edit):
    """Every member but the graph is a pickle that leaves a marker."""
    torch.save(Touch(), pickled := io.BytesIO())
    with zipfile.ZipFile("model.pt2", "w") as archive:
        for name, data in members.items():
            if name.endswith("models/model.json"):
                program = json.loads(data)
                edit(program["graph_module"]["graph"])
                archive.writestr(name, json.dumps(program))
            else:
                is_pickle = "/data/" in name and not name.endswith(".json")
                archive.writestr(name, pickled.getvalue() if is_pickle else data)


def code_for_a_size(graph):
    for stored in graph["tensor_values"].values():
        if formula := stored["sizes"][0].get("as_expr"):
            formula |= {"expr_str": TOUCH, "hint": None}


def node_that_writes(target):
    inputs = [{"name": "item", "arg": {"as_int": 1}, "kind": 1}]
    inputs += [{"name": "filename", "arg": {"as_string": "MARKER"}, "kind": 1}]
    return lambda graph: graph["nodes"].append(
        graph["nodes"][0] | {"target": target, "inputs": inputs}
    )


@pytest.mark.thorough
@pytest.mark.parametrize(
    "edit",
    [
        lambda graph: None,
        code_for_a_size,
        node_that_writes("torch.save"),
        node_that_writes("torch.ops.aten.save.default"),
    ],
    ids=["pickles", "size", "function", "script-op"],
)
def test_nothing_in_a_model_file_runs(cli, members, edit):
    write_model(members, edit)
    result = cli(*FUZZ, "--model", "model.pt2")
    assert result.code in (0, 1), result.err
    assert {"aten.relu.default", "aten.addmm.default"} <= set(read_run("run")["ops"])
    assert not Path("MARKER").exists()


@pytest.mark.thorough
def test_a_model_gives_the_calls_that_torch_lowers_it_to(tmp_path):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("cache", torch.zeros(4, 8))
            self.norm = torch.nn.BatchNorm1d(8).eval()

        def forward(self, x):
            self.cache[1] = x[0]
            y = torch.cond(x.sum() > 0, torch.nn.functional.silu, lambda a: a.cos(), (x,))
            found = x.nonzero()
            larger = torch.nn.functional.interpolate(y[None, None], scale_factor=2.0)
            return self.norm(x).relu_(), larger.flatten(), torch.cat([found, found]).neg()

    sizes = ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(Model(), (torch.ones(5, 8),), dynamic_shapes=sizes)
    torch.export.save(program, tmp_path / "model.pt2")
    calls = calls_in_model(tmp_path / "model.pt2").calls
    graphs = program.run_decompositions().graph_module.modules()
    nodes = [node for each in graphs if hasattr(each, "graph") for node in each.graph.nodes]
    computed = [n for n in nodes if isinstance(n.meta.get("val"), torch.Tensor | tuple | list)]
    assert set(calls) == {str(n.target) for n in computed if str(n.target).startswith("aten.")}
    assert calls["aten.cos.default"][0]["self"].shape == (5, 8)
    assert calls["aten.neg.default"][0]["self"].shape == (4, 2)


@pytest.fixture
def loads_from(cli, tmp_path, monkeypatch):
    """Whether the configuration in `tmp_path` is obeyed in a folder, and what stderr says."""
    Path("planted.py").write_text(f"open({str(tmp_path / 'MARKER')!r}, 'w').close()")
    Path("opwitness.toml").write_text('import = ["planted.py"]\ntarget = "torch"')
    Path("some/project").mkdir(parents=True)

    def run(folder):
        monkeypatch.chdir(tmp_path / folder)
        result = cli("ops", "aten.relu.default", "--target", "torch")
        assert result.code == 0, result.err
        return (tmp_path / "MARKER").exists(), "ignored" in result.err

    return run


def test_a_configuration_above_counts_without_a_repository(loads_from):
    assert loads_from("some/project") == (True, False)


def test_a_configuration_in_a_shared_folder_above_is_ignored(loads_from, tmp_path):
    tmp_path.chmod(0o1777)
    assert loads_from("some/project") == (False, True)
    assert loads_from(".") == (True, False)


def test_the_search_stops_at_the_home_folder(loads_from, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "some"))
    assert loads_from("some/project") == (False, False)


@as_root
def test_a_strangers_configuration_is_ignored(loads_from, tmp_path):
    os.chown("opwitness.toml", STRANGER, STRANGER)
    assert loads_from("some/project") == (False, True)
    tmp_path.chmod(0o1777)
    assert loads_from(".") == (False, True)


@as_root
def test_a_checkout_may_have_another_owner(loads_from, tmp_path):
    for path in (tmp_path, *tmp_path.rglob("*")):
        os.chown(path, STRANGER, STRANGER)
    assert loads_from("some/project") == (True, False)
