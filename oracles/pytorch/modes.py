"""A dispatch mode that costs no import of the compiler."""

from opwitness.oracles.pytorch import internals


class PlainDispatchMode(internals.DispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # Otherwise its first call imports Dynamo, which takes each new sandbox a second.
        return False
