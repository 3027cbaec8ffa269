// One extension with each way of binding a kernel, since every build takes many seconds.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <immintrin.h>
#include <torch/csrc/utils/pybind.h>
#include <torch/library.h>

#include <vector>

namespace {

using at::Tensor;

Tensor floats(const Tensor& x) {
  TORCH_CHECK(x.dim() == 1 && x.scalar_type() == at::kFloat, "x must be a float32 vector");
  return x.contiguous();
}

Tensor twice(const Tensor& input) {
  const Tensor x = floats(input), y = at::empty_like(x);
  for (int64_t at = 0; at < x.numel(); at++) y.data_ptr<float>()[at] = 2 * x.data_ptr<float>()[at];
  return y;
}

Tensor thrice(const Tensor& input) { return twice(input); }

Tensor reads_a_gap(const Tensor& x) {
  floats(x);
  volatile float next = x.numel() > 1 ? x.data_ptr<float>()[1] : 0;  // gap
  (void)next;
  return twice(x);
}

Tensor short_temporary(const Tensor& input) {
  const Tensor x = floats(input);
  std::vector<float> scratch(x.numel() / 2 * 2 + 2);
  volatile float* last = scratch.data() + x.numel() + 1;
  *last = 0;  // temporary
  return twice(x);
}

__attribute__((target("avx2"))) Tensor masked_load(const Tensor& input) {
  const Tensor x = floats(input);
  if (x.numel() % 8 == 7) {
    const float* tail = x.data_ptr<float>() + x.numel() - 7;
    volatile __m256 lanes = _mm256_maskload_ps(tail, _mm256_set1_epi32(-1));  // masked
    (void)lanes;
  }
  return twice(x);
}

// On the heap, this would damage ASan's own record of the block.
__attribute__((no_sanitize_address, noinline)) void clear_before(volatile float* start) {
  for (int at = 1; at <= 4; at++) start[-at] = 0;  // unchecked
}

Tensor unchecked_store(const Tensor& input) {
  const Tensor y = twice(input);
  if (y.numel() == 3) clear_before(y.data_ptr<float>());
  return y;
}

Tensor forgets_the_last(const Tensor& input) {
  const Tensor x = floats(input), y = at::empty_like(x);
  for (int64_t at = 0; at + 1 < x.numel(); at++) y.data_ptr<float>()[at] = 1;
  return y;
}

Tensor wrong_meta(const Tensor& x) { return at::empty_symint({x.sym_size(0) + 1}, x.options()); }

Tensor bound(const Tensor& x, bool overruns) {
  TORCH_CHECK(x.is_contiguous(), "x must be contiguous");
  volatile float past = overruns && x.numel() > 2 ? floats(x).data_ptr<float>()[x.numel()] : 0;  // bound
  (void)past;
  return twice(x);
}

Tensor sign_without_zero(const Tensor& input) {
  TORCH_CHECK_NOT_IMPLEMENTED(input.scalar_type() == at::kFloat && input.dim() == 1, "vectors only");
  const Tensor x = floats(input), y = at::empty_like(x);
  for (int64_t at = 0; at < x.numel(); at++) y.data_ptr<float>()[at] = x.data_ptr<float>()[at] < 0 ? -1 : 1;
  return y;
}

}  // namespace

TORCH_LIBRARY(mixed, m) {
  m.def("twice(Tensor x) -> Tensor");
  m.def("thrice(Tensor x) -> Tensor");
  m.def("reads_a_gap(Tensor x) -> Tensor");
  m.def("short_temporary(Tensor x) -> Tensor");
  m.def("masked_load(Tensor x) -> Tensor");
  m.def("unchecked_store(Tensor x) -> Tensor");
  m.def("forgets_the_last(Tensor x) -> Tensor");
  m.def("wrong_meta(Tensor x) -> Tensor");
  m.def("for_any_device", twice);
}

TORCH_LIBRARY_IMPL(mixed, CPU, m) {
  m.impl("twice", twice);
  m.impl("thrice", thrice);
  m.impl("reads_a_gap", reads_a_gap);
  m.impl("short_temporary", short_temporary);
  m.impl("masked_load", masked_load);
  m.impl("unchecked_store", unchecked_store);
  m.impl("forgets_the_last", forgets_the_last);
  m.impl("wrong_meta", twice);
}

TORCH_LIBRARY_IMPL(mixed, Meta, m) { m.impl("wrong_meta", wrong_meta); }

TORCH_LIBRARY_IMPL(aten, CPU, m) { m.impl("sign", sign_without_zero); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("bound", bound);
  m.attr("FACTOR") = 2;
}
