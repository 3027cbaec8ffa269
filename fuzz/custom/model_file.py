"""The calls that an exported model makes."""

import logging
import warnings
from pathlib import Path
from typing import Any

import torch

from opwitness.errors import OpwitnessError
from opwitness.fuzz.custom.live_calls import UnholdableError, case_arguments
from opwitness.model.case import Args, structure_of
from opwitness.oracles import torch_internals
from opwitness.oracles.user_code import stdout_to_stderr


def calls_in_model(path: Path) -> dict[str, list[Args]]:
    """Each op's distinct calls, without values, once the model is lowered to Core ATen."""
    calls: dict[str, dict[str, Args]] = {}
    graphs = (each for each in _load(path).modules() if isinstance(each, torch.fx.GraphModule))
    for node in (node for module in graphs for node in module.graph.nodes):
        name = torch_internals.name_of(node.target)
        # Queries of sizes and assertions compute no tensor.
        if name is None or not isinstance(node.meta.get("val"), torch.Tensor | tuple | list):
            continue
        distinct = calls.setdefault(name, {})
        given: Any = torch.fx.map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))
        try:
            args = case_arguments(torch_internals.schema_of(name), *given, with_data=False)
        except UnholdableError:
            continue
        distinct.setdefault(repr(structure_of(args)), args)
    return {name: list(distinct.values()) for name, distinct in sorted(calls.items())}


def _load(path: Path) -> torch.nn.Module:
    if not path.is_file():
        raise OpwitnessError(f"{path}: no such file")
    logging.disable(logging.CRITICAL)  # It logs a traceback for each format that a file is not in.
    try:
        with stdout_to_stderr(), warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            lowered: torch.nn.Module = torch.export.load(file).run_decompositions().graph_module
        return lowered
    except Exception as error:
        advice = "It must come from torch.export.save, and --import must load its custom ops."
        cause = str(error).strip().partition("\n")[0][:300]
        raise OpwitnessError(f"{path}: cannot load the model: {cause}\n{advice}") from None
    finally:
        logging.disable(logging.NOTSET)
