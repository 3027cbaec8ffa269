"""Which ops `--model` takes from a decoder, and what it says of the others."""

import pytest
from decoder_model import save_decoder

from opwitness.cli.examples import read_model
from opwitness.fuzz.ops.registry import all_ops
from opwitness.oracles.targets.target import Target

pytestmark = pytest.mark.thorough

ATTENTION, UPDATE = "aten.scaled_dot_product_attention.default", "llama.update_cache.default"


@pytest.fixture(scope="module", params=[False, True], ids=["as exported", "functional"])
def decoder(request, tmp_path_factory):
    return save_decoder(tmp_path_factory.mktemp("model") / "m.pt2", is_functional=request.param)


def test_attention_is_kept_whole_with_a_mask_that_shows_keys(decoder):
    used, left_out = read_model(decoder, Target("torch"))
    assert "aten.rms_norm.default" in used and "aten.bmm.default" not in used
    (call,) = used[ATTENTION]
    assert call["key"].shape == (1, 2, 16, 8) and call["attn_mask"].values.any(axis=1).all()
    assert "--import" in left_out[UPDATE]


def test_an_update_of_a_cache_needs_only_its_record(decoder):
    used, left_out = read_model(decoder, Target("library", ops=frozenset({UPDATE})))
    (call,) = used[UPDATE]
    assert (call["cache"].shape, call["start_pos"]) == ((1, 16, 2, 8), 5)
    assert left_out["aten.bmm.default"] == "the target lacks it"


def test_a_target_without_attention_gets_its_parts_and_is_told_so(decoder):
    used, left_out = read_model(decoder, Target("library", ops=frozenset(all_ops()) - {ATTENTION}))
    assert "aten.bmm.default" in used and "its parts" in left_out[ATTENTION]


def test_an_op_that_nothing_knows_is_listed(tmp_path):
    path = save_decoder(tmp_path / "m.pt2", is_functional=True, namespace="unknown")
    used, left_out = read_model(path, Target("torch"))
    assert ATTENTION in used and "--import" in left_out["unknown.update_cache.default"]
