# aten.add.Tensor: kernel value
#
# Output 0 at [0] is 1.0; expected 0.0. It needs broadcasting.
# Seen with torch 2.13.0+cpu on AVX2.
# It fails while the defect is there.
import runpy
import sys

import torch

sys.path.append('/srv/project')
kernel = runpy.run_path('/srv/project/kernels.py')["KERNELS"]['aten.add.Tensor']

self = torch.tensor([0.0])
other = torch.tensor([0.0, 0.0])

got = kernel(self, other, alpha=1)
torch.testing.assert_close(got[0].item(), 0.0, atol=2.802596928649634e-45, rtol=0, equal_nan=True)
