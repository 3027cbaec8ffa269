"""Walks the lists, tuples and dicts that hold a call's arguments or results."""

from collections.abc import Callable
from typing import Any

import torch


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """The value with `change` applied to it, or to each item of its lists, tuples and dicts."""
    if type(value) is dict:
        return {key: mapped(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [mapped(item, change) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return change(value)


def gradients_if_needed(arguments: Any) -> torch.set_grad_enabled:
    """Turn autograd off, unless an argument needs a gradient. A module's weights always do."""
    return torch.set_grad_enabled(any(each.requires_grad for each in tensors_of(arguments)))


def tensors_of(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    items = value.values() if type(value) is dict else value
    is_nested = isinstance(value, list | tuple | dict)
    return [each for item in items for each in tensors_of(item)] if is_nested else []
