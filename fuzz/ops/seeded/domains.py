"""What all of an op's seed calls say about the values of one of its tensors."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from opwitness.model.dtypes import Array
from opwitness.model.tensor import Tensor

Domain = Literal["any", "positive", "fraction", "signs", "sorted", "definite"]

# A call outside one of these breaks an unstated rule. One outside the others only gives NaN.
REQUIRED: tuple[Domain, ...] = ("signs", "sorted")
_LEAST_TO_TELL = 12  # Fewer elements may show a pattern by chance.


def domain_of(tensors: Sequence[Tensor]) -> Domain:
    values = [each.values for each in tensors if each.numel and each.flat.dtype.kind not in "biu"]
    if sum(each.size for each in values) < _LEAST_TO_TELL:
        return "any"
    matrices = [each for each in values if each.ndim > 1 and each.shape[-1] > 1]
    if matrices and all(map(_is_definite, matrices)):
        return "definite"
    real = [each for each in values if each.dtype.kind == "f"]
    if real and {*np.unique(np.concatenate([each.ravel() for each in real]))} == {-1, 1}:
        return "signs"
    rows = [each for each in real if each.ndim and each.shape[-1] > 2 and np.ptp(each) > 0]
    if sum(each.size for each in rows) >= _LEAST_TO_TELL and all(map(_is_sorted, rows)):
        return "sorted"
    if not real or any((each < 0).any() for each in real):
        return "any"
    return "positive" if any((each > 1).any() for each in real) else "fraction"


def _is_sorted(values: Array) -> bool:
    return bool((np.diff(values) >= 0).all())


def _is_definite(values: Array) -> bool:
    if values.shape[-1] != values.shape[-2] or not np.isfinite(values).all():
        return False
    is_hermitian = np.allclose(values, _adjoint(values), atol=1e-5)
    return is_hermitian and bool((np.linalg.eigvalsh(values) > 0).all())


def _adjoint(values: Array) -> Array:
    return values.conj().swapaxes(-1, -2)


def holds(domain: Domain, tensor: Tensor) -> bool:
    values = tensor.values
    if domain in ("any", "definite") or values.dtype.kind == "c":
        return True
    if domain != "sorted":
        return bool((moved_into(domain, values.astype(float)) == values).all())
    if not tensor.ndim:
        return True
    return bool((values[..., 1:] >= values[..., :-1]).all() and (values == values).all())


def moved_into(domain: Domain, values: Array) -> Array:
    """`values` has a tensor's shape, after a first dimension for the payloads."""
    if domain == "definite" and values.ndim > 2 and values.shape[-1] == values.shape[-2]:
        small = np.nan_to_num(values, nan=1) / np.maximum(np.abs(np.nan_to_num(values)) / 4, 1)
        small = np.where(np.isfinite(small), small, 1)
        return np.asarray(small @ _adjoint(small) + np.eye(values.shape[-1]))
    if domain == "signs":
        return np.where(values.real < 0, -1.0, 1.0)
    if values.dtype.kind == "c" or domain in ("any", "definite"):
        return values
    if domain == "sorted":
        return (
            np.sort(np.nan_to_num(values, posinf=np.inf, neginf=-np.inf))
            if values.ndim > 1
            else values
        )
    sizes = np.where(np.isnan(values), 0.5, np.abs(values))
    return sizes if domain == "positive" else np.minimum(sizes, 1 / np.maximum(sizes, 1))
