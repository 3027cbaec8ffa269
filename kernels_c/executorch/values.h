// Makes the boxed values that ExecuTorch's kernels take, and owns what they point to.
#include <executorch/runtime/kernel/kernel_runtime_context.h>
#include <executorch/runtime/kernel/operator_registry.h>
#include <executorch/runtime/platform/platform.h>
#include <executorch/runtime/platform/runtime.h>

#include <algorithm>
#include <memory>
#include <numeric>
#include <string>
#include <random>
#include <vector>

using namespace executorch::runtime;
using executorch::aten::ScalarType;
using executorch::aten::Tensor;
using executorch::aten::TensorImpl;

enum DimOrder { kContiguous, kChannelsLast };

class Values {
 public:
  template <typename... T>
  EValue* of(T... value) {
    return make<EValue>(value...);
  }

  EValue* tensor(ScalarType type, const std::vector<int32_t>& sizes, DimOrder order, void* data,
                 TensorShapeDynamism dynamism = TensorShapeDynamism::STATIC) {
    const int rank = static_cast<int>(sizes.size());
    uint8_t* dims = array<uint8_t>(rank);
    std::iota(dims, dims + rank, 0);
    if (order == kChannelsLast) std::rotate(dims + 1, dims + 2, dims + rank);
    int32_t* strides = array<int32_t>(rank);
    for (int at = rank - 1, step = 1; at >= 0; step *= std::max(sizes[dims[at--]], 1)) {
      strides[dims[at]] = step;
    }
    return of(Tensor(make<TensorImpl>(type, rank, copy(sizes), data, dims, strides, dynamism)));
  }

  // A list of bool or double, or of char for a string.
  template <typename T>
  EValue* span(const std::vector<T>& items) {
    return of(make<ArrayRef<T>>(copy(items), items.size()));
  }

  EValue* text(const std::string& chars) { return span<char>({chars.begin(), chars.end()}); }

  EValue* integers(const std::vector<int64_t>& items) {
    std::vector<EValue*> boxed;
    for (int64_t item : items) boxed.push_back(of(item));
    return list<int64_t>(boxed);
  }

  // A list of Tensor, or of std::optional<Tensor> with null for each that is absent.
  template <typename T>
  EValue* list(const std::vector<EValue*>& items) {
    T* unboxed = reinterpret_cast<T*>(array<int64_t>(items.size() * sizeof(T) / sizeof(int64_t)));
    return of(make<BoxedEvalueList<T>>(copy(items), unboxed, static_cast<int>(items.size())));
  }

 private:
  template <typename T, typename... Arguments>
  T* make(Arguments... arguments) {
    owned_.push_back(std::make_shared<T>(arguments...));
    return static_cast<T*>(owned_.back().get());
  }

  // Never returns null, since even an empty list must point somewhere.
  template <typename T>
  T* array(size_t count) {
    owned_.emplace_back(new T[count + 1](), std::default_delete<T[]>());
    return static_cast<T*>(owned_.back().get());
  }

  template <typename T>
  T* copy(const std::vector<T>& items) {
    return std::copy(items.begin(), items.end(), array<T>(items.size())) - items.size();
  }

  std::vector<std::shared_ptr<void>> owned_;
};

// The random kernels seed themselves from this on every call. It is fixed, so runs repeat.
#ifdef __GLIBCXX__
unsigned int std::random_device::_M_getval() { return 1; }
#endif
