// Twenty ops, each with one overrun that -DFIXED removes. An op's comment says what the slip is.
#include <ATen/MemoryOverlap.h>
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <immintrin.h>
#include <torch/library.h>

#include <algorithm>
#include <cstring>
#include <vector>

#ifdef FIXED
#define SLIP(wrong, right) (right)
#else
#define SLIP(wrong, right) (wrong)
#endif

#define AVX2 __attribute__((target("avx2")))

namespace {

using at::Tensor;

void check(const Tensor& tensor, const char* name, int64_t rank, at::ScalarType dtype) {
  TORCH_CHECK(tensor.dim() == rank, name, " must have rank ", rank);
  TORCH_CHECK(tensor.scalar_type() == dtype, name, " must have dtype ", dtype);
}

// A checked, contiguous form of an argument.
Tensor dense(const Tensor& tensor, const char* name, int64_t rank, at::ScalarType dtype) {
  check(tensor, name, rank, dtype);
  return tensor.contiguous();
}

Tensor allocate(at::IntArrayRef sizes, at::ScalarType dtype) {
  return at::empty(sizes, at::TensorOptions(dtype));
}

// A mask of the first `count` 32-bit lanes, or of all eight.
AVX2 __m256i first_lanes(int64_t count) {
  const __m256i limit = _mm256_set1_epi32(static_cast<int>(std::min<int64_t>(count, 8)));
  return _mm256_cmpgt_epi32(limit, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

// x[i + 1] - x[i], and 0 at the end. The loop computes the last one too, before it is replaced.
Tensor forward_difference(const Tensor& input) {
  const Tensor x = dense(input, "x", 1, at::kFloat);
  const int64_t n = x.numel();
  Tensor out = allocate({n}, at::kFloat);
  const float* in = x.const_data_ptr<float>();
  float* y = out.data_ptr<float>();
  for (int64_t i = 0; i < SLIP(n, n - 1); i++) y[i] = in[i + 1] - in[i]; /* overrun */
  if (n > 0) y[n - 1] = 0;
  return out;
}

// Each sample minus the one `lag` before it. The loop starts at 1, whatever the lag is.
Tensor delta_encode(const Tensor& input, int64_t lag) {
  const Tensor x = dense(input, "x", 1, at::kShort);
  TORCH_CHECK(lag >= 1 && lag <= 8, "lag must be from 1 to 8");
  const int64_t n = x.numel();
  Tensor out = allocate({n}, at::kShort);
  const int16_t* in = x.const_data_ptr<int16_t>();
  int16_t* y = out.data_ptr<int16_t>();
  for (int64_t i = SLIP(1, lag); i < n; i++) {
    y[i] = static_cast<int16_t>(in[i] - in[i - lag]); /* overrun */
  }
  for (int64_t i = 0; i < std::min(lag, n); i++) y[i] = in[i];
  return out;
}

// Two 4-bit values to a byte. A last value without a partner reads one, which is then cleared.
Tensor pack_nibbles(const Tensor& input) {
  const Tensor x = dense(input, "x", 1, at::kByte);
  const int64_t n = x.numel();
  Tensor out = allocate({(n + 1) / 2}, at::kByte);
  const uint8_t* in = x.const_data_ptr<uint8_t>();
  uint8_t* y = out.data_ptr<uint8_t>();
  for (int64_t i = 0; i < n; i += 2) {
    const int high = in[SLIP(i + 1, std::min(i + 1, n - 1))]; /* overrun */
    y[i / 2] = static_cast<uint8_t>((in[i] & 15) | high << 4);
  }
  if (n % 2) y[n / 2] &= 15;
  return out;
}

// All bits but the last `padding`, lowest first. The last byte is unpacked whole.
Tensor unpack_bits(const Tensor& input, int64_t padding) {
  const Tensor x = dense(input, "x", 1, at::kByte);
  TORCH_CHECK(padding >= 0 && padding < 8, "padding must be from 0 to 7");
  TORCH_CHECK(x.numel() > 0 || padding == 0, "an empty input has no padding");
  const int64_t count = 8 * x.numel() - padding;
  Tensor out = allocate({count}, at::kBool);
  const uint8_t* in = x.const_data_ptr<uint8_t>();
  bool* y = out.data_ptr<bool>();
  for (int64_t i = 0; i < count; i += 8) {
    for (int64_t bit = 0; bit < SLIP(8, std::min<int64_t>(8, count - i)); bit++) {
      y[i + bit] = in[i / 8] >> bit & 1; /* overrun */
    }
  }
  return out;
}

// Counts the values from 0 to 1 in equal bins. The upper limit falls into a bin of its own.
Tensor histogram(const Tensor& input, int64_t bins) {
  const Tensor x = dense(input, "x", 1, at::kFloat);
  TORCH_CHECK(bins >= 1 && bins <= 4096, "bins must be from 1 to 4096");
  std::vector<int64_t> counts(bins);
  const float* in = x.const_data_ptr<float>();
  for (int64_t i = 0; i < x.numel(); i++) {
    if (!(in[i] >= 0 && in[i] <= 1)) continue;
    const auto bin = static_cast<int64_t>(static_cast<double>(in[i]) * bins);
    counts[SLIP(bin, std::min(bin, bins - 1))]++; /* overrun */
  }
  Tensor out = allocate({bins}, at::kLong);
  std::copy(counts.begin(), counts.end(), out.data_ptr<int64_t>());
  return out;
}

// Rows may be any distance apart. They are summed in pairs up to that distance, not to their end.
Tensor row_sums(const Tensor& input) {
  check(input, "x", 2, at::kDouble);
  const Tensor x = input.stride(1) == 1 ? input : input.contiguous();
  const int64_t rows = x.size(0), width = x.size(1), pitch = x.stride(0);
  Tensor out = allocate({rows}, at::kDouble);
  const double* in = x.const_data_ptr<double>();
  double* y = out.data_ptr<double>();
  const int64_t room = SLIP(std::max(pitch, width), width);
  for (int64_t row = 0; row < rows; row++) {
    double even = 0, odd = 0;
    for (int64_t j = 0; j < width; j += 2) {
      even += in[row * pitch + j];
      if (j + 1 < room) odd += in[row * pitch + j + 1]; /* overrun */
    }
    y[row] = even + odd;
  }
  return out;
}

// The second vector is read from the start of its storage, without its offset.
Tensor dot(const Tensor& first, const Tensor& second) {
  const Tensor a = dense(first, "a", 1, at::kDouble), b = dense(second, "b", 1, at::kDouble);
  TORCH_CHECK(a.numel() == b.numel(), "a and b must have one length");
  const double* left = a.const_data_ptr<double>();
  const auto* right = static_cast<const double*>(SLIP(b.storage().data(), b.const_data_ptr()));
  double sum = 0;
  for (int64_t i = 0; i < a.numel(); i++) sum += left[i] * right[i]; /* overrun */
  Tensor out = allocate({}, at::kDouble);
  *out.data_ptr<double>() = sum;
  return out;
}

// Zeroes the first `count` elements in place, as if the vector had no stride.
Tensor& clear_prefix_(Tensor& x, int64_t count) {
  check(x, "x", 1, at::kLong);
  TORCH_CHECK(count >= 0 && count <= x.numel(), "count must be from 0 to the length");
  at::assert_no_internal_overlap(x);
  int64_t* data = x.data_ptr<int64_t>();
  const int64_t stride = SLIP(1, x.stride(0));
  for (int64_t i = 0; i < count; i++) data[i * stride] = 0; /* overrun */
  return x;
}

// The number of bytes is taken from the storage, which may go on after the tensor.
Tensor count_nonzero_bytes(const Tensor& input) {
  const Tensor x = dense(input, "x", 1, at::kChar);
  const int8_t* in = x.const_data_ptr<int8_t>();
  int64_t count = 0;
  if (x.numel() > 0) {
    const int64_t n = SLIP(x.storage().nbytes() - x.storage_offset(), x.nbytes());
    for (int64_t i = 0; i < n; i++) count += in[i] != 0; /* overrun */
  }
  Tensor out = allocate({}, at::kLong);
  *out.data_ptr<int64_t>() = count;
  return out;
}

// Blocks are squared in parallel. A block's length is limited by the whole, not by what is left.
Tensor square(const Tensor& input) {
  const Tensor x = dense(input, "x", 1, at::kFloat);
  constexpr int64_t kBlock = 64;
  const int64_t n = x.numel();
  Tensor out = allocate({n}, at::kFloat);
  const float* in = x.const_data_ptr<float>();
  float* y = out.data_ptr<float>();
  at::parallel_for(0, (n + kBlock - 1) / kBlock, 1, [=](int64_t begin, int64_t end) {
    for (int64_t start = begin * kBlock; start < end * kBlock; start += kBlock) {
      const int64_t stop = start + std::min(int64_t{kBlock}, SLIP(n, n - start));
      for (int64_t i = start; i < stop; i++) y[i] = in[i] * in[i]; /* overrun */
    }
  });
  return out;
}

// Pads rows with zeros to a multiple of 4. The padded width is copied, and then cleared.
Tensor pad_rows(const Tensor& input) {
  const Tensor x = dense(input, "x", 2, at::kHalf);
  const int64_t rows = x.size(0), width = x.size(1);
  TORCH_CHECK(width <= INT32_MAX, "the rows are too long");
  const int64_t padded = (width + 3) / 4 * 4;
  Tensor out = allocate({rows, padded}, at::kHalf);
  if (out.numel() == 0) return out;
  const auto* in = static_cast<const uint16_t*>(x.const_data_ptr());
  auto* y = static_cast<uint16_t*>(out.data_ptr());
  for (int64_t row = 0; row < rows; row++, in += width, y += padded) {
    std::memcpy(y, in, SLIP(padded, width) * sizeof *y); /* overrun */
    std::fill(y + width, y + padded, 0);
  }
  return out;
}

// The median around each element, with the edges repeated. The window's array omits the centre.
Tensor median_filter(const Tensor& input, int64_t radius) {
  const Tensor x = dense(input, "x", 1, at::kInt);
  constexpr int64_t kMaxRadius = 4;
  TORCH_CHECK(radius >= 0 && radius <= kMaxRadius, "radius must be from 0 to 4");
  const int64_t n = x.numel(), size = 2 * radius + 1;
  Tensor out = allocate({n}, at::kInt);
  const int32_t* in = x.const_data_ptr<int32_t>();
  int32_t* y = out.data_ptr<int32_t>();
  for (int64_t i = 0; i < n; i++) {
    int32_t window[SLIP(2 * kMaxRadius, 2 * kMaxRadius + 1)];
    int32_t* next = window;
    for (int64_t j = i - radius; j <= i + radius; j++) {
      *next++ = in[std::clamp<int64_t>(j, 0, n - 1)]; /* overrun */
    }
    std::nth_element(window, window + radius, window + size);
    y[i] = window[radius];
  }
  return out;
}

// The middle of each of a run of segments. The temporary has no place for the last one's end.
Tensor segment_centres(const Tensor& input) {
  const Tensor lengths = dense(input, "lengths", 1, at::kByte);
  const int64_t n = lengths.numel();
  if (n == 0) return allocate({0}, at::kLong);
  Tensor offsets = at::empty({SLIP(n, n + 1)}, at::TensorOptions(at::kLong));
  Tensor out = allocate({n}, at::kLong);
  const uint8_t* length = lengths.const_data_ptr<uint8_t>();
  int64_t *start = offsets.data_ptr<int64_t>(), *y = out.data_ptr<int64_t>();
  start[0] = 0;
  for (int64_t i = 0; i < n; i++) start[i + 1] = start[i] + length[i]; /* overrun */
  for (int64_t i = 0; i < n; i++) y[i] = start[i] + length[i] / 2;
  return out;
}

// The contiguous copy is indexed with the original's strides.
Tensor main_diagonal(const Tensor& input) {
  const Tensor x = dense(input, "x", 2, at::kBFloat16);
  const int64_t n = std::min(x.size(0), x.size(1));
  Tensor out = allocate({n}, at::kBFloat16);
  if (n == 0) return out;
  const auto* in = static_cast<const uint16_t*>(x.const_data_ptr());
  auto* y = static_cast<uint16_t*>(out.data_ptr());
  const int64_t step = SLIP(input.stride(0) + input.stride(1), x.size(1) + 1);
  for (int64_t i = 0; i < n; i++) y[i] = in[i * step]; /* overrun */
  return out;
}

// The load's mask is made once, from the length, and is not renewed for the last block.
AVX2 Tensor masked_relu(const Tensor& input) {
  const Tensor x = dense(input, "x", 1, at::kFloat);
  const int64_t n = x.numel();
  Tensor out = allocate({n}, at::kFloat);
  const float* in = x.const_data_ptr<float>();
  float* y = out.data_ptr<float>();
  for (int64_t i = 0; i < n; i += 8) {
    const __m256 v = _mm256_maskload_ps(in + i, first_lanes(SLIP(n, n - i))); /* overrun */
    _mm256_maskstore_ps(y + i, first_lanes(n - i), _mm256_max_ps(_mm256_setzero_ps(), v));
  }
  return out;
}

// Bytes are gathered as 32-bit words, even near the table's end.
AVX2 Tensor lookup_bytes(const Tensor& table_, const Tensor& index_) {
  const Tensor table = dense(table_, "table", 1, at::kByte);
  const Tensor index = dense(index_, "index", 1, at::kInt);
  const int64_t size = table.numel(), n = index.numel();
  const uint8_t* bytes = table.const_data_ptr<uint8_t>();
  const int32_t* place = index.const_data_ptr<int32_t>();
  int64_t highest = 0;
  for (int64_t i = 0; i < n; i++) {
    TORCH_CHECK(place[i] >= 0 && place[i] < size, "index ", place[i], " is out of range");
    highest = std::max<int64_t>(highest, place[i]);
  }
  Tensor out = allocate({n}, at::kInt);
  int32_t* y = out.data_ptr<int32_t>();
  int64_t i = 0;
  if (highest + SLIP(1, 4) <= size) {
    const auto* words = reinterpret_cast<const int*>(bytes);
    const __m256i low_byte = _mm256_set1_epi32(255);
    for (; i + 8 <= n; i += 8) {
      const __m256i places = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(place + i));
      const __m256i v = _mm256_i32gather_epi32(words, places, 1); /* overrun */
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(y + i), _mm256_and_si256(v, low_byte));
    }
  }
  for (; i < n; i++) y[i] = bytes[place[i]];
  return out;
}

// Moves each element `shift` places on, in a circle. The remainder of a negative shift is negative.
Tensor rotate(const Tensor& input, int64_t shift) {
  const Tensor x = dense(input, "x", 1, at::kInt);
  const int64_t n = x.numel();
  Tensor out = allocate({n}, at::kInt);
  if (n == 0) return out;
  const int32_t* in = x.const_data_ptr<int32_t>();
  int32_t* y = out.data_ptr<int32_t>();
  const int64_t offset = SLIP(shift % n, shift % n + n);
  for (int64_t i = 0; i < n; i++) y[(i + offset) % n] = in[i]; /* overrun */
  return out;
}

// The mean of each window. With `ceil_mode` the last one's divisor is clipped, but not its loop.
Tensor mean_pool(const Tensor& input, int64_t window, bool ceil_mode) {
  const Tensor x = dense(input, "x", 1, at::kFloat);
  TORCH_CHECK(window >= 1 && window <= 16, "window must be from 1 to 16");
  const int64_t n = x.numel(), count = (n + (ceil_mode ? window - 1 : 0)) / window;
  Tensor out = allocate({count}, at::kFloat);
  const float* in = x.const_data_ptr<float>();
  float* y = out.data_ptr<float>();
  for (int64_t i = 0; i < count; i++) {
    const int64_t size = std::min(window, n - i * window);
    double sum = 0;
    for (int64_t j = 0; j < SLIP(window, size); j++) sum += in[i * window + j]; /* overrun */
    y[i] = static_cast<float>(sum / size);
  }
  return out;
}

// Doubles the rate by putting in midpoints. One is written after the last sample too.
Tensor upsample(const Tensor& input) {
  const Tensor x = dense(input, "x", 1, at::kShort);
  const int64_t n = x.numel();
  Tensor out = allocate({n > 0 ? 2 * n - 1 : 0}, at::kShort);
  const int16_t* in = x.const_data_ptr<int16_t>();
  int16_t* y = out.data_ptr<int16_t>();
  for (int64_t i = 0; i < n; i++) y[2 * i] = in[i];
  for (int64_t i = 0; i < SLIP(n, n - 1); i++) {
    const int sum = in[i] + in[std::min(i + 1, n - 1)];
    y[2 * i + 1] = static_cast<int16_t>(sum / 2); /* overrun */
  }
  return out;
}

// An insertion sort that compares with the element before, and only then asks if there is one.
Tensor insertion_sort(const Tensor& input) {
  const Tensor x = dense(input, "x", 1, at::kChar);
  const int64_t n = x.numel();
  TORCH_CHECK(n <= 4096, "x must have at most 4096 elements");
  Tensor out = allocate({n}, at::kChar);
  const int8_t* in = x.const_data_ptr<int8_t>();
  int8_t* y = out.data_ptr<int8_t>();
  if (n > 0) y[0] = in[0];
  for (int64_t i = 1; i < n; i++) {
    const int8_t value = in[i];
    int64_t j = i;
#ifdef FIXED
    for (; j > 0 && y[j - 1] > value; j--) {
#else
    for (; y[j - 1] > value && j > 0; j--) { /* overrun */
#endif
      y[j] = y[j - 1];
    }
    y[j] = value;
  }
  return out;
}

}  // namespace

TORCH_LIBRARY(overruns, m) {
  m.def("forward_difference(Tensor x) -> Tensor");
  m.def("delta_encode(Tensor x, int lag) -> Tensor");
  m.def("pack_nibbles(Tensor x) -> Tensor");
  m.def("unpack_bits(Tensor x, int padding) -> Tensor");
  m.def("histogram(Tensor x, int bins) -> Tensor");
  m.def("row_sums(Tensor x) -> Tensor");
  m.def("dot(Tensor a, Tensor b) -> Tensor");
  m.def("clear_prefix_(Tensor(a!) x, int count) -> Tensor(a!)");
  m.def("count_nonzero_bytes(Tensor x) -> Tensor");
  m.def("square(Tensor x) -> Tensor");
  m.def("pad_rows(Tensor x) -> Tensor");
  m.def("median_filter(Tensor x, int radius) -> Tensor");
  m.def("segment_centres(Tensor lengths) -> Tensor");
  m.def("main_diagonal(Tensor x) -> Tensor");
  m.def("masked_relu(Tensor x) -> Tensor");
  m.def("lookup_bytes(Tensor table, Tensor index) -> Tensor");
  m.def("rotate(Tensor x, int shift) -> Tensor");
  m.def("mean_pool(Tensor x, int window, bool ceil_mode) -> Tensor");
  m.def("upsample(Tensor x) -> Tensor");
  m.def("insertion_sort(Tensor x) -> Tensor");
}

TORCH_LIBRARY_IMPL(overruns, CPU, m) {
  m.impl("forward_difference", forward_difference);
  m.impl("delta_encode", delta_encode);
  m.impl("pack_nibbles", pack_nibbles);
  m.impl("unpack_bits", unpack_bits);
  m.impl("histogram", histogram);
  m.impl("row_sums", row_sums);
  m.impl("dot", dot);
  m.impl("clear_prefix_", clear_prefix_);
  m.impl("count_nonzero_bytes", count_nonzero_bytes);
  m.impl("square", square);
  m.impl("pad_rows", pad_rows);
  m.impl("median_filter", median_filter);
  m.impl("segment_centres", segment_centres);
  m.impl("main_diagonal", main_diagonal);
  m.impl("masked_relu", masked_relu);
  m.impl("lookup_bytes", lookup_bytes);
  m.impl("rotate", rotate);
  m.impl("mean_pool", mean_pool);
  m.impl("upsample", upsample);
  m.impl("insertion_sort", insertion_sort);
}
