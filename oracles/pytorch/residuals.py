"""How far a factorization is from its matrix, as a share of that. Repros copy this source."""

from collections.abc import Sequence

import torch

Factors = Sequence[torch.Tensor]


def _wide(*tensors: torch.Tensor) -> list[torch.Tensor]:
    return [each.to(torch.complex128) for each in tensors]


def _largest(matrix: torch.Tensor) -> torch.Tensor:
    return matrix.abs().amax((-2, -1), keepdim=True).clamp_min(1e-300)


def _error(got: torch.Tensor, expected: torch.Tensor, scale: torch.Tensor | None = None) -> float:
    if not expected.numel():
        return 0.0
    errors = (got - expected).abs() / _largest(expected if scale is None else scale)
    return errors.nan_to_num(float("inf")).max().item()


def _error_of_basis(columns: torch.Tensor) -> float:
    products = columns.mH @ columns
    return _error(products, torch.eye(columns.shape[-1]).expand(products.shape))


def qr(matrix: torch.Tensor, factors: Factors) -> float:
    a, q, r = _wide(matrix, *factors)
    if q.ndim < 2:  # Only R was asked for.
        return _error(r.mH @ r, a.mH @ a)
    return max(_error(q @ r, a), _error_of_basis(q), _error(r.triu(), r))


def reflectors(matrix: torch.Tensor, factors: Factors) -> float:
    a, packed, tau = _wide(matrix, *factors)
    rank = tau.shape[-1]
    q = torch.linalg.householder_product(packed[..., :rank], tau)
    return qr(a, [q, packed.triu()[..., :rank, :]])


def svd(matrix: torch.Tensor, factors: Factors) -> float:
    a, u, s, vh = _wide(matrix, *factors)
    product = u[..., : s.shape[-1]] * s[..., None, :] @ vh[..., : s.shape[-1], :]
    return max(_error(product, a), _error_of_basis(u), _error_of_basis(vh.mH))


def svd_with_v(matrix: torch.Tensor, factors: Factors) -> float:
    return svd(matrix, [*factors[:2], factors[2].mH])


def eigenvectors(matrix: torch.Tensor, factors: Factors) -> float:
    a, values, vectors = _wide(matrix, *factors)
    lengths = torch.linalg.vector_norm(vectors, dim=-2, keepdim=True)
    error = _error(a @ vectors, vectors * values[..., None, :], a)
    return max(error, _error(lengths, torch.ones_like(lengths)), eigenvalues(a, [values]))


def eigenvalues(matrix: torch.Tensor, factors: Factors) -> float:
    """The sums of their first and second powers are the traces of the matrix's."""
    a, values = _wide(matrix, *factors)
    a, values = a / _largest(a), values[..., None, :] / _largest(a)
    traces = [each.diagonal(0, -2, -1).sum(-1)[..., None, None] for each in (a, a @ a)]
    sums = [each.sum(-1, keepdim=True) for each in (values, values * values)]
    scale = torch.full((1, 1), a.shape[-1])
    return max(_error(got, trace, scale) for got, trace in zip(sums, traces, strict=True))


def hermitian_eigenvectors(matrix: torch.Tensor, factors: Factors, uplo: str) -> float:
    a, values, vectors = _wide(matrix, *factors)
    half = a.tril(-1) if uplo.upper() == "L" else a.triu(1)
    whole = half + half.mH + a.real.triu().tril()
    product = vectors * values[..., None, :] @ vectors.mH
    return max(_error(product, whole), _error_of_basis(vectors))


def lu(matrix: torch.Tensor, factors: Factors) -> float:
    a, p, lower, upper = _wide(matrix, *factors)
    triangles = max(_error(lower.tril(), lower), _error(upper.triu(), upper))
    return max(_error(p @ lower @ upper, a, lower.abs() @ upper.abs()), triangles)


def packed_lu(matrix: torch.Tensor, factors: Factors) -> float:
    return lu(matrix, torch.lu_unpack(factors[0], factors[1]))


def packed_ldl(matrix: torch.Tensor, factors: Factors, hermitian: bool) -> float:
    """The backward error of solving with the factors, where they are not singular."""
    a, packed = _wide(matrix, factors[0])
    mirrored = a.tril(-1).mH if hermitian else a.tril(-1).mT
    whole = a.tril(-1) + mirrored + (a.real if hermitian else a).triu().tril()
    identity = torch.eye(a.shape[-1], dtype=a.dtype).expand(a.shape)
    inverse = torch.linalg.ldl_solve(packed, factors[1], identity, hermitian=hermitian)
    is_singular = ~inverse.isfinite().all(-1, keepdim=True).all(-2, keepdim=True)
    product = torch.where(is_singular, identity, whole @ inverse)
    return _error(product, identity, _largest(whole) * _largest(inverse.nan_to_num()) + 1)
