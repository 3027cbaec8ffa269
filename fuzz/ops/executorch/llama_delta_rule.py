"""ExecuTorch's gated delta rule: linear attention whose state decays, and is then corrected."""

from collections.abc import Sequence

import numpy as np

from opwitness.fuzz.generation.strategies import illegal
from opwitness.fuzz.generation.strategies.illegal import other_size, rule, usually
from opwitness.fuzz.generation.strategies.tensors import Payloads, mostly_moderate, tensors
from opwitness.fuzz.ops.executorch.references import llama as references
from opwitness.fuzz.ops.llm.error_bounds import Precision, Propagated
from opwitness.fuzz.ops.record import llama_op
from opwitness.fuzz.ops.types import Args, Array, Draw, Shape, Tensor, Trait
from opwitness.oracles.numerics.sensitivity import finite_size
from opwitness.oracles.op_spec import StandIn

_NAMES = ("query", "key", "value", "decay", "beta", "initial_state")
_EXTREME = 2.0**36
# A kernel that works in chunks takes `exp` of sums of logarithms, which reach this in float32.
_LARGEST_EXPONENT = 88


def _calls(draw: Draw) -> Args:
    group, is_channelwise = draw.pick((1, 1, 2, 3)), draw.chance(0.5)
    least_decay = draw.pick((0.9, 1.0, 0.5, 0.01, 0.0))
    batch, heads = (draw.size(usual=2, empty=0, wide=0) for _ in range(2))
    tokens = draw.size(empty=0, wide=0.2)
    width, value_width = (draw.size(empty=0, wide=0.04) for _ in range(2))
    steps = (batch, heads, tokens)

    def uniform(least: float, *shape: int) -> Array:
        return draw.rng.uniform(least, 1, (draw.n_payloads, *shape))

    def holding(values: Array) -> Payloads:
        rows = values.reshape(draw.n_payloads, -1)
        return tensors(draw, "float32", values.shape[1:], rows, writable=True)

    keys = uniform(-1, *steps, width)
    args = {
        "query": tensors(draw, "float32", (batch, heads * group, tokens, width)),
        "value": tensors(draw, "float32", (*steps, value_width)),
        "initial_state": tensors(draw, "float32", (batch, heads, width, value_width)),
    }
    return mostly_moderate(draw, args, _EXTREME, keeps_nan=False) | {
        "key": holding(keys / np.linalg.norm(keys, axis=-1, keepdims=True)),
        "decay": holding(uniform(least_decay, *steps, *([width] if is_channelwise else []))),
        "beta": holding(uniform(0, *steps)),
    }


def _state_errors(args: Args, precision: Precision) -> tuple[Array, Array]:
    """For each token and column of the state: its error's length, and what underflow may add."""
    value, state = (finite_size(args[name].values) for name in ("value", "initial_state"))
    *steps, width = args["key"].shape
    kept = args["decay"].values.reshape(*steps, -1).max(axis=-1, keepdims=True)
    added = args["beta"].values[..., None] * value
    # No step lengthens a column by more than what it adds.
    lengths, length = np.empty_like(value), np.linalg.norm(state, axis=2)
    longest = length[:, :, None] + added.sum(axis=2, keepdims=True)
    for token in range(steps[2]):
        length = lengths[:, :, token] = kept[:, :, token] * length + added[:, :, token]
    operations = 2 * (width + steps[2] + _LARGEST_EXPONENT)
    underflow = operations * precision.smallest * (1 + longest)
    return operations * precision.summed.eps * lengths + underflow, underflow


def _by_query_head(args: Args, by_key_head: Array) -> Array:
    return np.repeat(by_key_head, args["query"].shape[1] // args["key"].shape[1], axis=1)


def _result_error(args: Args, size: Array, precision: Precision) -> Array:
    lengths = np.linalg.norm(finite_size(args["query"].values), axis=-1, keepdims=True)
    errors, underflow = (_by_query_head(args, each) for each in _state_errors(args, precision))
    return np.asarray(lengths * errors + underflow)


def _final_state_error(args: Args, size: Array, precision: Precision) -> Array:
    return _state_errors(args, precision)[0][:, :, -1:]


def _has_extreme(args: Args, name: str, axis: int) -> Array:
    return np.asarray(~(np.abs(args[name].values) <= _EXTREME).all(axis=axis, keepdims=True))


def _extreme_columns(args: Args, outputs: Sequence[Tensor]) -> Array:
    return np.asarray(_has_extreme(args, "value", 2) | _has_extreme(args, "initial_state", 2))


def _extreme_results(args: Args, outputs: Sequence[Tensor]) -> Array:
    columns = _by_query_head(args, _extreme_columns(args, outputs))
    return np.asarray(columns | _has_extreme(args, "query", 3))


def _is_stable(args: Args) -> bool:
    """With longer keys or larger gates the state may grow at every step, and its error too."""
    gates = np.concatenate([args["decay"].numbers(), args["beta"].numbers()])
    is_short = np.linalg.norm(args["key"].values, axis=-1) <= 1.001
    return bool(is_short.all() and ((gates >= 0) & (gates <= 1)).all())


def _query_shape(args: Args) -> Shape:
    batch, _, tokens, width = args["key"].shape
    return batch, args["query"].shape[1], tokens, width


_RULES = (
    *(illegal.has_rank(name, 4) for name in ("query", "value")),
    usually("key-usual-rank", lambda args: args["key"].ndim == 4),
    illegal.has_rank("decay", 3, 4),
    illegal.has_shape("query", _query_shape),
    illegal.has_shape("value", lambda a: (*a["key"].shape[:3], a["value"].shape[3])),
    illegal.has_shape("decay", lambda a: a["key"].shape[: a["decay"].ndim]),
    illegal.has_shape("beta", lambda a: a["key"].shape[:3]),
    illegal.has_shape(
        "initial_state", lambda a: (*a["key"].shape[:2], a["key"].shape[3], a["value"].shape[3])
    ),
    usually("not-empty", lambda args: all(args[name].numel for name in _NAMES)),
    rule(
        "key-heads-divide-query-heads",
        lambda args: args["query"].shape[1] % args["key"].shape[1] == 0,
        other_size("query", 1),
    ),
    *(illegal.shares_dtype(name, "query") for name in _NAMES[1:]),
    illegal.usual_tensor("query", ("float32",)),
    usually("stable-recurrence", _is_stable),
)

OPS = tuple(
    llama_op(
        name,
        _calls,
        _RULES,
        (
            Propagated(error=_result_error, free=_extreme_results),
            Propagated(error=_final_state_error, free=_extreme_columns),
        ),
        StandIn(references.gated_delta_rule, references.fake_gated_delta_rule),
        traits=(Trait("grouped-heads", lambda a: a["query"].shape[1] != a["key"].shape[1]),),
    )
    for name in ("gated_delta_rule", "channelwise_gated_delta_rule")
)
