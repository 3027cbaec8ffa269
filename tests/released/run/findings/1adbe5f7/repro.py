# aten.neg.default: kernel value
#
# Output 0 at [0] is -1.0010000467300415; expected -1.0. It shows on plain inputs.
# Seen with torch 2.13.0+cpu on AVX2.
# It fails while the defect is there.
import runpy
import sys

import torch

sys.path.append('/srv/project')
kernel = runpy.run_path('/srv/project/kernels.py')["KERNELS"]['aten.neg']

self = torch.tensor([1.0])

got = kernel(self)
torch.testing.assert_close(got[0].item(), -1.0, atol=0.0, rtol=0, equal_nan=True)
