"""Small C projects that negate a tensor, written into the current folder."""

import json
import subprocess
from pathlib import Path

from opwitness.kernels_c.build import INCLUDE
from support import case, save, tensor

ADAPTER = """\
#include "opwitness.h"
void my_neg(const float *x, float *out, int64_t n);
static OwStatus adapter(OwCall *call) {
  const OwTensor *x = call->args[0].tensor;
  my_neg(OW_DATA(const float, x), OW_DATA(float, &call->outputs[0].tensor), ow_numel(x));
  return OW_OK;
}
OW_KERNEL_FOR("aten.neg.default", adapter, "float32 contiguous static legal")
"""
NEGATE = """\
#include <stdint.h>
#include <stdlib.h>
void my_neg(const float *x, float *out, int64_t n) {
  for (int64_t at = 0; at < n; at++) out[at] = -x[at];
  /* more */
}
"""


def compile_c(source, product, *flags):
    """Makes a shared library, an archive or an object, as the product's name says."""
    product = Path(product)
    product.with_suffix(".c").write_text(source)
    made = product.with_suffix(".o") if product.suffix == ".a" else product
    kind = "-shared" if product.suffix == ".so" else "-c"
    command = ["gcc", kind, "-fPIC", "-g", f"-I{INCLUDE}", product.with_suffix(".c"), *flags]
    subprocess.run([*command, "-o", made], check=True)
    if made != product:
        subprocess.run(["ar", "rc", product, made], check=True)


def configure(source, file="k.c", **options):
    Path(file).write_text(source)
    table = "".join(f"{name} = {json.dumps(value)}\n" for name, value in options.items())
    Path("opwitness.toml").write_text(f'target = "c:{file}"\n[c]\n{table}')


def negation(count):
    values = tensor(list(range(1, count + 1)))
    return save(f"corpus/neg-{count}.json", case("aten.neg.default", self=values))


def only_finding(cli, *arguments):
    result = cli("replay", *arguments, "--json")
    assert result.code == 1, result.out + result.err
    (finding,) = result.findings
    return finding
