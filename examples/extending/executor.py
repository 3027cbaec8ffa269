"""A new executor: `--target numpy` runs `aten.neg` in NumPy, with a slip in the sign of zero."""

import inspect

from opwitness.model.origin import ScriptOrigin
from opwitness.model.outcome import Outcome
from opwitness.model.supported import parse_supported
from opwitness.model.tensor import Tensor
from opwitness.oracles.executor import Executor, as_batch, as_results
from opwitness.oracles.sandbox.fork_server import WarmForkServer
from opwitness.oracles.sandbox.process import Sandbox
from opwitness.oracles.targets.registry import TARGETS, Loader
from opwitness.oracles.targets.target import Target

NEG = "aten.neg.default"


def negate(array):
    return 0 - array


def serve(shared, calls):
    """Runs in the sandbox, once for each case."""
    results = (Tensor.of(negate(args["self"].array), "float32") for args in calls)
    return tuple(Outcome("ok", (result,)) for result in results)


class NumpyExecutor(Executor):
    def __init__(self):
        self.ops = frozenset({NEG})
        self.supported_by_op = {NEG: parse_supported("float32 legal", NEG)}
        self.origin = ScriptOrigin(
            inspect.getsource(negate) + "\n\nkernel = lambda x: torch.tensor(negate(x.numpy()))\n"
        )
        self.sandbox = Sandbox(WarmForkServer(serve))
        self.sandboxes = [self.sandbox]

    def run(self, op, requests):
        return as_results(requests, self.sandbox.run([as_batch(each, None) for each in requests]))


TARGETS.register(Loader("numpy", lambda *_: Target("numpy", NumpyExecutor())))
