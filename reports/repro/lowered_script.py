"""The statements of a repro that lowers a model with one op through a stack."""

import re
from collections.abc import Iterator
from importlib import resources

from opwitness.model.case import Args, Case
from opwitness.model.finding import Finding
from opwitness.model.lowering import dynamic_dims, input_labels, is_trained, parameter_labels
from opwitness.model.origin import LoweredOrigin
from opwitness.reports.repro.common import ReproContext
from opwitness.reports.repro.python_literals import argument_list, name_of
from opwitness.reports.repro.python_script import Script

_USES_ANOTHER = re.compile(
    r"from opwitness\.oracles\.targets\.compilers\.([\w.]+) import lower as (\w+)\n"
)
_BAG = "aten.embedding_bag.default"


def driver_source(origin: LoweredOrigin) -> str:
    """The fuzzer's own, with that of the driver on which it builds."""
    return _USES_ANOTHER.sub(
        lambda used: f"{_source(used[1])}\n\n{used[2]} = lower\n", _source(origin.driver)
    )


def _source(driver: str) -> str:
    source = (
        resources.files("opwitness.oracles.targets.compilers")
        .joinpath(f"{driver.replace('.', '/')}.py")
        .read_text()
    )
    return source.partition("\n\n")[2]  # Less its docstring.


class LoweredScript(Script):
    def __init__(self, finding: Finding, setting: ReproContext, origin: LoweredOrigin) -> None:
        super().__init__(finding, setting)
        self._origin = origin
        self._take(finding.case)

    def _take(self, case: Case) -> None:
        """The calls that the next model is lowered for."""
        self._case = case
        self._inputs = ", ".join(map(name_of, input_labels(case)))

    def _set_up(self) -> Iterator[str]:
        yield from (line for line in super()._set_up() if "signal.alarm" not in line)

    def _assignments(self, call: int) -> list[str]:
        """With a model that is lowered for the call, unless it shares the first one's."""
        whole = self._finding.case
        if whole.plan.separate:
            self._take(whole.with_calls(whole.calls[call]))
        elif call:
            return super()._assignments(call)
        return [*super()._assignments(call), "", "", *self._lowering(self._case.first_call)]

    def _lowering(self, args: Args) -> Iterator[str]:
        yield from self._model(args)
        options = dict(self._origin.options)
        if self._case.plan.lowering == "own-decompositions" in self._origin.lowerings:
            options["own_decompositions"] = True
        more = "".join(f", {name}={value!r}" for name, value in options.items())
        inputs = f"({self._inputs},)" if self._inputs else "()"
        yield f"lowered = lower(model, {inputs}{self._shapes()}, stage={self._stage()}{more})"

    def _model(self, args: Args) -> Iterator[str]:
        held, is_trainable = parameter_labels(self._case), self._case.plan.lowering == "trainable"
        is_plain_bag = self._case.op == _BAG and held and not self._case.is_dynamic
        if is_plain_bag and self._check.aspect == "rejects-valid":
            mode = ("sum", "mean", "max")[args["mode"]]
            options = f"freeze={not is_trainable}, mode={mode!r}"
            options += ", include_last_offset=True" * args["include_last_offset"]
            yield f"model = torch.nn.EmbeddingBag.from_pretrained(weight, {options})"
            return
        yield "class Model(torch.nn.Module):"
        yield "    def forward(model, *inputs):"
        yield from [f"        [{self._inputs}] = inputs"] * bool(self._inputs)
        yield from (f"        {name_of(k)} = model.{name_of(k)}" for k in held)
        yield from (
            f"        return op({argument_list(self._schema, args, by_position=False)})",
            "",
            "",
        )
        yield "model = Model()"
        yield from (
            f"model.{name_of(k)} = torch.nn.Parameter({name_of(k)}, "
            f"requires_grad={is_trained(self._case, k)})"
            for k in held
        )

    def _shapes(self) -> str:
        tables = [
            ", ".join(f"{dim}: torch.export.Dim.AUTO(max={top})" for dim, top in dims.items())
            for dims in dynamic_dims(self._case).values()
        ]
        return f", [({''.join(f'{{{each}}}, ' for each in tables)})]" if any(tables) else ""

    def _stage(self) -> str:
        """A stack may go on to fail for want of a kernel, which is not this defect."""
        stages, failing = (
            self._origin.stages,
            (self._finding.problem.symptom.site or "").partition(":")[0],
        )
        if failing not in stages[:-1]:
            return "lambda *_: None"
        return f"lambda name, *_: name == {stages[stages.index(failing) + 1]!r} and sys.exit()"

    def _call(self, args: Args) -> str:
        return f"lowered({self._inputs})"

    def _earlier_call(self, args: Args) -> Iterator[str]:
        yield self._call(args)

    def _survives(self, args: Args) -> Iterator[str]:
        """The call is legal, and a driver raises what its memory checker reports."""
        yield self._call(args)

    def _returns_one(self) -> bool:
        return False
