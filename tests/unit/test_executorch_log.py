"""What the wheel's kernels really log, and what we make of it."""

import importlib.util

import pytest

from opwitness.kernels_c.executorch.kernel_log import interpret
from opwitness.model.outcome import Outcome


@pytest.mark.parametrize(
    ("log", "status", "site"),
    [
        ("op_relu.cpp:57\tUnhandled dtype Bool for relu.out\n", "unsupported", "op_relu.cpp:57"),
        (
            "tensor_impl.cpp:110\tAttempted to resize a tensor.\nop_cat.cpp:48\tCheck failed\n",
            "rejected",
            "op_cat.cpp:48",
        ),
        ("", "rejected", None),
    ],
)
def test_refusals(log, status, site):
    outcome = interpret(Outcome("rejected", message=log))
    assert (outcome.status, outcome.site) == (status, site)
    assert outcome.message and "\t" not in outcome.message + outcome.log


@pytest.mark.parametrize(("logged", "function"), [("relu_out", "relu_out"), ("operator()", None)])
def test_the_function_is_kept_apart_from_the_line(logged, function):
    outcome = interpret(Outcome("rejected", message=f"op_relu.cpp:57 {logged}\tCheck failed\n"))
    assert (outcome.site, outcome.function) == ("op_relu.cpp:57", function)


def test_an_abort_is_placed_at_its_check():
    log = "a.cpp:1\tearlier\ntensor_impl.h:134\tIn function size(), assert failed (dim < dim_)\n"
    outcome = interpret(Outcome("crash", message=log, failed_a_check=True))
    assert (outcome.message, outcome.site) == (
        "aborted: assert failed (dim < dim_)",
        "tensor_impl.h:134",
    )
    assert "a.cpp:1] earlier" in outcome.log


def test_a_missing_package_names_the_versions_that_work(cli, monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: None if name == "executorch" else find_spec(name, *rest),
    )
    result = cli("fuzz", "--target", "executorch")
    assert result.code == 2
    assert "not installed" in result.err and "1.5.1" in result.err
