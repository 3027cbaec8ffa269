import mixed
import torch

import opwitness

x = torch.randn(6)
assert torch.equal(torch.ops.mixed.twice(x), mixed.bound(x, False))

torch.library.register_fake("mixed::twice")(lambda x: x.new_empty(x.shape))
opwitness.declare_op("mixed.thrice", reference=lambda x: 3 * x, examples=[(x,)])
for name, overruns in (("right", False), ("overruns", True)):
    opwitness.declare_kernel(
        lambda x, overruns=overruns: mixed.bound(x, overruns),
        reference=lambda x: mixed.FACTOR * x,
        examples=[(x,)],
        name=name,
    )
