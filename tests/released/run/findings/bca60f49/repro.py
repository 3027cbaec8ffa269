# aten.relu.default: kernel rejects-valid
#
# Refused a legal call: ValueError: needs contiguous memory. It needs transposed self.
# Seen with torch 2.13.0+cpu on AVX2.
# It fails while the defect is there.
import runpy
import sys

import torch

sys.path.append('/srv/project')
kernel = runpy.run_path('/srv/project/kernels.py')["KERNELS"]['aten.relu']

self = torch.tensor([0.0, 0.0, 0.0, 0.0]).as_strided((2, 2), (1, 2))

kernel(self)
