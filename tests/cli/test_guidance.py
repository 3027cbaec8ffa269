"""Guidance, line coverage, pruning, mutants, and large and far tensors, on real C."""

import json
import random
import sqlite3
from pathlib import Path

import pytest

from opwitness.fuzz.engine.first_failure import first_failure
from opwitness.fuzz.generation.large import draw_large
from opwitness.fuzz.ops.registry import all_ops
from opwitness.model.case_file import CaseFile, format_case_file
from opwitness.model.expectation import Expectation
from opwitness.model.limits import THREADED_ELEMENTS
from opwitness.oracles.startup import open_runner
from support import case, read_run, save, script_fails, tensor

NEG = "aten.neg.default"
SOURCE = """\
#include "opwitness.h"
static OwStatus neg(OwCall *call) {
  const OwTensor *self = call->args[0].tensor, *out = &call->outputs[0].tensor;
  OW_TRY(ow_resize(call, 0, self->ndim, self->shape));
  for (int64_t n = 0; n < ow_numel(self); n++) {
    const int64_t place = ow_place(self, n);
    float value = OW_DATA(float, self)[place];
    /* more */
    OW_DATA(float, out)[ow_place(out, n)] = -value;
  }
  return OW_OK;
}
OW_KERNEL_FOR("aten.neg.default", neg, "float32 legal static")
"""


def kernel(old="/* more */", new=""):
    Path("neg.c").write_text(SOURCE.replace(old, new))
    return "--target", "c:neg.c"


def search(cli, *flags, out="run"):
    result = cli("fuzz", "--cases", 1500, "--seed", 1, "--jobs", 1, "--out", out, *flags)
    assert result.code in (0, 1), result.err
    return [each for each in read_run(out)["findings"] if each["path"] == "kernel"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("condition", "witness"),
    [
        ("self->ndim == 1 && self->shape[0] == 333 && self->byte_offset", "[333]"),
        ("value == 1234.5f", "1234.5"),
    ],
)
def test_guidance_meets_a_constant_and_without_it_the_report_shows_the_line(
    cli, condition, witness
):
    target = kernel(new=f"if ({condition})\n      value = value * (float)n + 1;")
    with open_runner(target[1], (), None) as runner:
        found = first_failure(runner, {NEG: all_ops()[NEG]}, seed=1, seconds=120).candidate
    assert witness in format_case_file(CaseFile(found.case, all_ops()[NEG].schema))
    assert search(cli, *target, "--unguided") == []
    assert list(read_run("run")["lines"]["neg.c"]["missed"]) == ["9"]
    assert "neg.c:9  value = value" in Path("run/report.md").read_text()


def test_draws_that_reached_news_are_kept_for_the_next_night_even_if_damaged(cli):
    def night():
        assert cli("fuzz", *kernel(), "--time", 0.5, "--jobs", 1, "--history", "h.db").code == 0
        with sqlite3.connect("h.db") as database:
            ((op, saved_choices),) = database.execute("SELECT op, genomes FROM genomes")
            database.execute("UPDATE genomes SET genomes = '[{'")
        return op, len(json.loads(saved_choices)) > 0

    assert night() == night() == (NEG, True)


def test_pruning_keeps_the_coverage_and_whatever_a_person_recorded(cli):
    target = kernel(new="if (value > 100)\n      call->line = 0;")
    values = {"small": [1, 2], "longer": [1, 2, 3], "large": [200, 1]}
    for name, each in values.items():
        save(f"corpus/{name}.json", case(NEG, self=tensor(each)))
    save("corpus/noted.json", case(NEG, self=tensor([4])), note="from the field")
    save(
        "corpus/theirs.json",
        case(NEG, self=tensor([5])),
        expect=(Expectation("x", "kernel", "value"),),
    )
    save("corpus/other.json", case("aten.abs.default", self=tensor([1])))
    assert "4 of 6 cases stay" in cli("corpus", "prune", "--coverage", "--dry-run", *target).out
    assert len(list(Path("corpus").iterdir())) == 6
    assert cli("corpus", "prune", "--coverage", *target).code == 0
    assert {p.stem for p in Path("corpus").iterdir()} == {"large", "noted", "theirs", "other"}
    refused = cli("corpus", "prune", "--coverage", "--target", "torch")
    assert refused.code == 2 and "instrumented" in refused.err


@pytest.mark.thorough
def test_mutate_tells_what_the_corpus_misses_and_leaves_the_source_alone(cli):
    target = kernel()
    save("corpus/one.json", case(NEG, self=tensor([1, 2])))
    result = cli("mutate", *target, "--jobs", 1, "--json")
    fates = {each["after"]: each["caught_by"] for each in json.loads(result.out)["mutants"]}
    assert fates["for (int64_t n = 0; n <= ow_numel(self); n++) {"] == "corpus"
    assert fates["const signed char place = ow_place(self, n);"] is None
    assert Path("neg.c").read_text() == SOURCE.replace("/* more */", "")

    broken = cli("mutate", *kernel("= -value", "= value"))
    assert broken.code == 2 and "fail as they are" in broken.err
    assert "only C or C++" in cli("mutate", "neg", "--target", "torch").err


@pytest.mark.thorough
def test_a_far_tensor_shows_an_index_that_overflows_32_bits(cli):
    assert search(cli, *kernel(), "--far", out="sound") == []
    target = kernel("const int64_t place", "const int place")
    assert search(cli, *target, "--no-far", out="near") == []
    Path("opwitness.toml").write_text("far = false")
    assert search(cli, *target, out="configured") == []
    Path("opwitness.toml").unlink()
    finding, *_ = search(cli, *target)
    assert finding["elements"] <= 3 and "far-strided" in finding["trigger"]
    assert script_fails(Path("run", finding["repro"]))
    assert cli("replay", Path("run", finding["case"]), *target).code == 1
    kernel()
    assert not script_fails(Path("run", finding["repro"]))


@pytest.mark.parametrize("name", ["aten.mm.default", "aten.sum.dim_IntList", "aten.cat.default"])
def test_a_large_case_is_legal_and_gives_no_false_alarm_on_several_threads(bundled, name):
    op, source = all_ops()[name], random.Random(0)
    grown = (draw_large(source, op, bundled.target.space, bundled.results_of) for _ in range(3))
    verdicts = [(c, bundled.run(op.spec, [c])[0]) for c, _ in filter(None, grown)]
    assert any(verdict.compared for _, verdict in verdicts)
    for large, verdict in verdicts:
        assert max(large.largest, verdict.answer.outputs[0].numel) > THREADED_ELEMENTS
        assert not [each for each in verdict.problems if each.symptom.path == "kernel"]
