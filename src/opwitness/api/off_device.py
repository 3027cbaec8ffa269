"""Brings a declaration's examples and reference to the CPU, where every reference runs."""

import copy
from typing import Any

import torch

from opwitness.oracles.op_spec import Function
from opwitness.oracles.pytorch.nested import mapped, tensors_of


def examples_on_cpu(examples: Any) -> Any:
    """Examples that have no tensor on a device are left as they are."""
    return mapped(examples, _on_cpu) if any(map(_is_away, tensors_of(examples))) else examples


def reference_on_cpu(reference: Function) -> Function:
    """A module is copied, since the kernel may share its weights."""
    if not isinstance(reference, torch.nn.Module):
        return reference
    state = [each for each in (*reference.parameters(), *reference.buffers()) if _is_away(each)]
    copies = {id(each): _on_cpu(each) for each in state}
    return copy.deepcopy(reference, copies) if copies else reference


def _is_away(value: object) -> bool:
    return isinstance(value, torch.Tensor) and value.device.type not in ("cpu", "meta")


def _on_cpu(value: Any) -> Any:
    if not _is_away(value):
        return value
    with torch.no_grad():
        moved = value.cpu()
    if isinstance(value, torch.nn.Parameter):
        return torch.nn.Parameter(moved, value.requires_grad)
    return moved.requires_grad_(value.requires_grad)
