// Lists ExecuTorch's kernel registry, and runs a case on any kernel in it. It has the interface of
// harness/driver.c. stack.py writes the program that this reads, and protocol.py reads the reply.
#include "values.h"
// These need the names that values.h brings in.
#include "containment.h"
#include "reply.h"

#ifdef OW_HAS_THREADPOOL
#include <executorch/extension/threadpool/threadpool_guard.h>
#endif

namespace {

enum Kind {
  kNone,
  kInt,
  kDouble,
  kBool,
  kText,
  kTensor,
  kInts,
  kDoubles,
  kBools,
  kTensors,
  kOptionalTensors,
  kOutput
};

// The words that name a dtype to protocol.py.
constexpr int64_t kInt64Code = 0 << 8 | 64, kFloat64Code = 2 << 8 | 64, kBoolCode = 6 << 8 | 8;

struct Held {
  EValue* value;
  int64_t code;  // Its dtype, for the reply.
  char* data;
  size_t capacity;
};

class GuardedAllocator : public MemoryAllocator {
 public:
  explicit GuardedAllocator(int fill) : MemoryAllocator(0, nullptr), fill_(fill) {}

  void* allocate(size_t size, size_t alignment) override {
    if (size > (size_t{1} << 30)) return nullptr;
    return ow_guard_allocate((size + alignment - 1) / alignment * alignment, fill_, "temporary",
                             count_++);
  }

 private:
  int fill_, count_ = 0;
};

// Calls `visit` with the byte offset of each element, in logical row-major order.
template <typename Visit>
void for_each_place(const Tensor& tensor, Visit visit, ssize_t dim = 0, size_t offset = 0) {
  if (dim == tensor.dim()) return visit(offset);
  const size_t step = tensor.strides()[dim] * tensor.element_size();
  for (ssize_t at = 0; at < tensor.size(dim); at++)
    for_each_place(tensor, visit, dim + 1, offset + at * step);
}

bool is_row_major(const Tensor& tensor) {
  return std::is_sorted(tensor.dim_order().begin(), tensor.dim_order().end());
}

void reply_tensor(const Held& held) {
  const Tensor& tensor = held.value->toTensor();
  reply_word(held.code);
  reply_word(tensor.dim());
  for (int32_t size : tensor.sizes()) reply_word(size);
  for (int32_t stride : tensor.strides()) reply_word(stride);
  char* to = extend(&ow_reply_bytes, tensor.nbytes());
  if (is_row_major(tensor)) {
    memcpy(to, held.data, tensor.nbytes());
    return;
  }
  const size_t item = tensor.element_size();
  for_each_place(tensor, [&](size_t place) { to = std::copy_n(held.data + place, item, to); });
}

template <typename T>
void reply_number(int64_t code, T number) {
  reply_word(code);
  reply_word(0);
  memcpy(extend(&ow_reply_bytes, sizeof number), &number, sizeof number);
}

class Instance {
 public:
  Instance(OpFunction kernel, const int64_t* program, const char* payload, int fill)
      : kernel_(kernel), word_(program), payload_(payload), fill_(fill) {}

  // Returns whether every call stayed within its memory and returned.
  bool run() {
    const auto dynamism =
        *word_++ ? TensorShapeDynamism::DYNAMIC_BOUND : TensorShapeDynamism::STATIC;
    for (int64_t count = *word_++; count > 0; count--) {
      outputs_.push_back(read_buffer("output", static_cast<int>(outputs_.size()), dynamism));
    }
    const size_t planned = ow_pool.used;
    for (int64_t calls = *word_++; calls > 0; calls--) {
      ow_pool.used = planned;
      if (!call()) return false;
    }
    return true;
  }

  bool was_refused() const { return was_refused_; }

 private:
  Held read_buffer(const char* role, int number, TensorShapeDynamism dynamism) {
    const int64_t code = *word_++;
    const auto type = static_cast<ScalarType>(*word_++);
    const auto order = static_cast<DimOrder>(*word_++);
    const size_t bytes = *word_++;
    const std::vector<int32_t> sizes = read_list<int32_t>([&] { return *word_++; });
    char* data = static_cast<char*>(ow_guard_allocate(bytes, fill_, role, number));
    return {values_.tensor(type, sizes, order, data, dynamism), code, data, bytes};
  }

  EValue* read_input() {
    const bool is_written = *word_++;
    const Held held = read_buffer("input", input_count_++, TensorShapeDynamism::STATIC);
    const Tensor& tensor = held.value->toTensor();
    const size_t item = tensor.element_size();
    if (is_row_major(tensor)) {
      memcpy(held.data, payload_, held.capacity);
      payload_ += held.capacity;
    } else {
      for_each_place(tensor, [&](size_t place) {
        memcpy(held.data + place, payload_, item);
        payload_ += item;
      });
    }
    if (is_written) {
      written_.push_back(held);
    } else {
      tensor.unsafeGetTensorImpl()->set_data(ow_guard_seal());
    }
    return held.value;
  }

  template <typename T, typename Read>
  std::vector<T> read_list(Read read) {
    std::vector<T> items;
    for (int64_t count = *word_++; count > 0; count--) items.push_back(static_cast<T>(read()));
    return items;
  }

  EValue* read_value() {
    const auto word = [&] { return *word_++; };
    const auto real = [&] {
      double number;
      memcpy(&number, word_++, sizeof number);
      return number;
    };
    const auto item = [&] {
      EValue* value = read_value();
      return value->isNone() ? nullptr : value;
    };
    switch (static_cast<Kind>(word())) {
      case kInt: return values_.of(word());
      case kDouble: return values_.of(real());
      case kBool: return values_.of(word() != 0);
      case kText: return values_.span(read_list<char>(word));
      case kTensor: return read_input();
      case kInts: return values_.integers(read_list<int64_t>(word));
      case kDoubles: return values_.span(read_list<double>(real));
      case kBools: return values_.span(read_list<bool>(word));
      case kTensors: return values_.list<Tensor>(read_list<EValue*>(item));
      case kOptionalTensors: return values_.list<std::optional<Tensor>>(read_list<EValue*>(item));
      case kOutput: return outputs_[word()].value;
      case kNone: break;
    }
    return values_.of();
  }

  bool call() {
    input_count_ = 0;
    written_.clear();
    std::vector<EValue*> stack = read_list<EValue*>([&] { return read_value(); });
    stack.push_back(values_.of());  // For the return value.
    for (const Held& output : outputs_) memset(output.data, fill_, output.capacity);

    GuardedAllocator temporaries(fill_);
    KernelRuntimeContext context(nullptr, &temporaries);
    const Ending ending = call_contained(kernel_, context, {stack.data(), stack.size()});
    const int64_t overrun = ending == kReturned ? first_overrun() : -1;
    reply_word(ending);
    reply_word(ending == kWroteInput ? violation.slot->number : -1);
    reply_word(overrun);
    if (ending != kReturned) {
      reply_text(kernel_log.c_str());
      reply_text("");  // The log has the file, the function and the line.
      reply_text("");
      reply_word(0);
      reply_word(0);  // No stack.
    } else if (overrun < 0) {
      reply_results(*stack.back());
    }
    was_refused_ |= ending == kRefused;
    return ending <= kRefused && overrun < 0;
  }

  // Past its size, an output's planned memory belongs to other tensors.
  int64_t first_overrun() const {
    for (size_t at = 0; at < outputs_.size(); at++) {
      const Held& output = outputs_[at];
      const size_t used = output.value->toTensor().nbytes();
      const auto is_fill = [&](char byte) { return byte == static_cast<char>(fill_); };
      if (used > output.capacity ||
          !std::all_of(output.data + used, output.data + output.capacity, is_fill)) {
        return static_cast<int64_t>(at);
      }
    }
    return -1;
  }

  void reply_results(const EValue& returned) const {
    reply_word(outputs_.size() + written_.size() + returned.isScalar());
    if (returned.isInt()) reply_number(kInt64Code, returned.toInt());
    if (returned.isDouble()) reply_number(kFloat64Code, returned.toDouble());
    if (returned.isBool()) reply_number(kBoolCode, returned.toBool());
    for (const Held& held : outputs_) reply_tensor(held);
    for (const Held& held : written_) reply_tensor(held);
  }

  OpFunction kernel_;
  const int64_t* word_;
  const char* payload_;
  int fill_, input_count_ = 0;
  bool was_refused_ = false;
  Values values_;
  std::vector<Held> outputs_, written_;
};

// Deliberate faults, run at start-up: a check that cannot fire would pass every kernel.
void probe(KernelRuntimeContext&, Span<EValue*> stack) {
  volatile char* byte = stack[0]->toTensor().mutable_data_ptr<char>() + stack[1]->toInt();
  const char found = *byte;
  if (stack[1]->toInt() == 0) *byte = found;
}

// The shim is not instrumented, but ASan intercepts memset.
void probe_heap(KernelRuntimeContext&, Span<EValue*> stack) {
  void* (*volatile set)(void*, int, size_t) = memset;
  std::vector<char> block(8);
  set(block.data() + stack[1]->toInt(), 0, 1);
}

OpFunction find_kernel(const char* name) {
  static std::string last_name;
  static OpFunction last;
  if (last_name != name) {
    last_name = name;
    last = last_name == "opwitness::probe"        ? probe
           : last_name == "opwitness::probe_heap" ? probe_heap
                                                  : *get_op_function_from_registry(name);
  }
  return last;
}

}  // namespace

extern "C" void ow_run_case(const char* name, const int64_t* program, const char* payload,
                            int fill, int placements) {
  [[maybe_unused]] static const bool started = (start_containing(), true);
#ifdef OW_HAS_THREADPOOL
  const executorch::extension::threadpool::NoThreadPoolGuard on_one_thread;
#endif
  for (OwPlacement placement : {OW_FLUSH_END, OW_ALIGNED_END, OW_GUARDED_START}) {
    if (!(placements & placement)) continue;
    begin_reply();
    ow_guard_reset(placement);
    Instance instance(find_kernel(name), program, payload, fill);
    const bool came_back = instance.run();
    if (!came_back && (violation.slot || !ow_pool.is_misaligned)) return;
    if (ow_pool.is_misaligned && (!came_back || instance.was_refused())) {
      placements |= OW_ALIGNED_END;
    }
  }
}

extern "C" const char* ow_op_name(int position) {
  const Span<const Kernel> kernels = get_registered_kernels();
  if (static_cast<size_t>(position) >= kernels.size()) return nullptr;
  // A lookup by name alone finds only a kernel that is not keyed to some dtypes and dim orders.
  static std::string keyed;
  const Kernel& kernel = kernels[position];
  if (kernel.kernel_key_.is_fallback()) return kernel.name_;
  return (keyed = std::string(kernel.name_) + "\tkeyed").c_str();
}
