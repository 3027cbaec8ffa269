"""Which of x86's vector loads and stores ASan sees, when each goes one lane past a heap block.

python benchmarks/asan_vectors.py [COMPILER...]

It needs a processor with AVX-512, and uses no part of opwitness.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

# The floats that the block holds, and a statement that touches one more. `p` is aligned.
ACCESSES = {
    "load": (7, "v8 = _mm256_load_ps(p)"),
    "loadu": (8, "v8 = _mm256_loadu_ps(p + 1)"),
    "loadu, 512 bits": (16, "v16 = _mm512_loadu_ps(p + 1)"),
    "storeu": (8, "_mm256_storeu_ps(p + 1, v8)"),
    "lddqu": (8, "i8 = _mm256_lddqu_si256((void *)(p + 1))"),
    "loadh_pi": (1, "v4 = _mm_loadh_pi(v4, (void *)p)"),
    "broadcast_ss": (4, "v8 = _mm256_broadcast_ss(p + 4)"),
    "stream": (7, "_mm256_stream_ps(p, v8)"),
    "stream_load": (7, "i8 = _mm256_stream_load_si256((void *)p)"),
    "maskload": (7, "v8 = _mm256_maskload_ps(p, all)"),
    "maskstore": (7, "_mm256_maskstore_ps(p, all, v8)"),
    "i32gather": (7, "v8 = _mm256_i32gather_ps(p, places, 4)"),
    "maskz_loadu, 512 bits": (15, "v16 = _mm512_maskz_loadu_ps(mask, p)"),
    "mask_storeu, 512 bits": (15, "_mm512_mask_storeu_ps(p, mask, v16)"),
    "expandloadu": (15, "v16 = _mm512_maskz_expandloadu_ps(mask, p)"),
    "compressstoreu": (15, "_mm512_mask_compressstoreu_ps(p, mask, v16)"),
    "i32scatter": (7, "_mm256_i32scatter_ps(p, places, v8, 4)"),
    "inline assembly": (7, '__asm__ volatile("vmovups (%0), %%ymm0" : : "r"(p) : "xmm0")'),
}
PROGRAM = """
#include <immintrin.h>
#include <stdlib.h>
volatile __m128 v4;
volatile __m256 v8;
volatile __m512 v16;
volatile __m256i i8, all = {{-1, -1, -1, -1}}, places;
volatile __mmask16 mask = 0xFFFF;
static float *block(size_t floats) {{
  static void *volatile kept;
  void *p;
  return posix_memalign(&p, 64, floats * sizeof(float)) ? NULL : (kept = p);
}}
int main(int count, char **words) {{
  float *p;
  places = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
  switch (atoi(words[count - 1])) {{
{cases}
  }}
  _Exit(0);
}}
"""


def seen_by(compiler: str) -> list[bool]:
    cases = (
        f"case {at}: p = block({floats}); {statement}; break;"
        for at, (floats, statement) in enumerate(ACCESSES.values())
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "probe.c").write_text(PROGRAM.format(cases="\n".join(cases)))
        flags = ["-O1", "-fsanitize=address", "-mavx512f", "-mavx512vl"]
        subprocess.run([compiler, *flags, "probe.c", "-o", "probe"], cwd=folder, check=True)
        runs = (
            subprocess.run([Path(folder, "probe"), str(at)], capture_output=True)
            for at in range(len(ACCESSES))
        )
        return [b"AddressSanitizer" in each.stderr for each in runs]


if __name__ == "__main__":
    columns = {compiler: seen_by(compiler) for compiler in sys.argv[1:] or ["gcc", "clang"]}
    print(f"{'':24}", *(f"{compiler:8}" for compiler in columns))
    for at, name in enumerate(ACCESSES):
        print(f"{name:24}", *(f"{'seen' if each[at] else 'missed':8}" for each in columns.values()))
