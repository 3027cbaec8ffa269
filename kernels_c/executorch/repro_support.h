// Buffers that touch a page which cannot be accessed, and a call by name.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmath>
#include <csignal>
#include <cstdio>
#include <cstring>

#define EXPECT(condition) \
  if (!(condition)) fprintf(stderr, "expected: %s\n", #condition), _exit(1)

using Numbers = std::vector<long double>;
using executorch::aten::BFloat16;
using executorch::aten::Half;

constexpr int kFill = 0x7B, kTouchedGuard = 86, kCouldNotRun = 125;
constexpr size_t kAlignment = 64;
static const size_t page = sysconf(_SC_PAGESIZE);
static enum Placement { kGuardedStart, kAlignedEnd, kFlushEnd } placement;
static std::vector<std::pair<char*, char*>> slack;  // From each buffer's end to its guard.
static Values values;

inline char* guarded(size_t size) {
  const size_t guard = 1 << 26, pages = (size + page - 1) / page * page;
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  char* start =
      static_cast<char*>(mmap(nullptr, pages + 2 * guard, PROT_NONE, flags, -1, 0)) + guard;
  mprotect(start, pages, PROT_READ | PROT_WRITE);
  memset(start, kFill, pages);
  size_t offset = placement == kGuardedStart ? 0 : pages - size;
  if (placement == kAlignedEnd) offset -= offset % kAlignment;
  slack.emplace_back(start + offset + size, start + pages);
  return start + offset;
}

struct Temporaries : MemoryAllocator {
  Temporaries() : MemoryAllocator(0, nullptr) {}
  void* allocate(size_t size, size_t alignment) override {
    return guarded((size + alignment - 1) / alignment * alignment);
  }
};

inline Numbers operator*(const Numbers& pattern, int times) {
  Numbers all;
  while (times-- > 0) all.insert(all.end(), pattern.begin(), pattern.end());
  return all;
}

inline Numbers operator+(Numbers first, const Numbers& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// `numbers` are in the order of memory.
template <typename T>
EValue* input(ScalarType type, const std::vector<int32_t>& sizes, DimOrder order,
              const Numbers& numbers, bool is_written = false) {
  const size_t size = numbers.size() * sizeof(T);
  T* data = reinterpret_cast<T*>(guarded(size));
  using Exact = std::conditional_t<std::is_integral_v<T>, T, double>;
  for (size_t at = 0; at < numbers.size(); at++)
    data[at] = static_cast<T>(static_cast<Exact>(numbers[at]));
  const size_t lead = reinterpret_cast<size_t>(data) % page;
  if (!is_written) mprotect(reinterpret_cast<char*>(data) - lead, size + lead, PROT_READ);
  return values.tensor(type, sizes, order, data);
}

static std::vector<std::pair<Tensor, size_t>> outputs;  // Each with the bytes planned for it.

inline EValue* output(ScalarType type, const std::vector<int32_t>& sizes, DimOrder order,
                      TensorShapeDynamism dynamism) {
  EValue* value = values.tensor(type, sizes, order, nullptr, dynamism);
  const Tensor& tensor = value->toTensor();
  tensor.unsafeGetTensorImpl()->set_data(guarded(tensor.nbytes()));
  outputs.emplace_back(tensor, tensor.nbytes());
  return value;
}

inline bool is_fill(const char* from, const char* to) {
  return std::all_of(from, to, [](char byte) { return byte == kFill; });
}

static EValue returned;

inline long double returned_number() {
  if (returned.isDouble()) return returned.toDouble();
  return returned.isInt() ? returned.toInt() : returned.toBool();
}

inline Error call(const char* name, std::vector<EValue*> stack) {
  for (auto& [tensor, planned] : outputs) memset(tensor.mutable_data_ptr(), kFill, planned);
  Temporaries temporaries;
  KernelRuntimeContext context(nullptr, &temporaries);
  stack.push_back(&returned);
  auto kernel = get_op_function_from_registry(name);
  if (!kernel.ok()) fprintf(stderr, "could not run: no kernel for %s\n", name), _exit(kCouldNotRun);
  (*kernel)(context, {stack.data(), stack.size()});
  for (auto& [tensor, planned] : outputs) {
    const char* data = tensor.const_data_ptr<char>();
    EXPECT(context.failure_state() != Error::Ok || is_fill(data + tensor.nbytes(), data + planned));
  }
  for (auto [end, guard] : slack) EXPECT(is_fill(end, guard));
  return context.failure_state();
}

// A complex element is two of `T`.
template <typename T>
const T* element(EValue* value, const std::vector<int>& index) {
  const Tensor& tensor = value->toTensor();
  const size_t place =
      std::inner_product(index.begin(), index.end(), tensor.strides().begin(), size_t{0});
  return reinterpret_cast<const T*>(tensor.const_data_ptr<char>() + place * tensor.element_size());
}

inline bool is_close(long double got, long double expected, long double tolerance) {
  return got == expected || (std::isnan(got) && std::isnan(expected)) ||
         std::abs(got - expected) <= tolerance;
}

inline bool equal(ArrayRef<int32_t> got, const std::vector<int32_t>& expected) {
  return std::equal(got.begin(), got.end(), expected.begin(), expected.end());
}

// A failed check is a sound way to refuse an illegal call.
inline void pass_on_abort() {
  register_pal(PalImpl::create(
      nullptr, [] { _exit(0); }, nullptr, nullptr, nullptr, nullptr, nullptr, __FILE__));
}

static void scenario();

// The last run gives up alignment so that every end touches its guard. Only a touch counts then.
static void exit_if_guard(int, siginfo_t* fault, void*) {
  const char* address = static_cast<char*>(fault->si_addr);
  if (fault->si_code == SEGV_ACCERR) fprintf(stderr, "touched a guard page at %p\n", address);
  _exit(fault->si_code == SEGV_ACCERR ? kTouchedGuard : 0);
}

int main() {
  for (Placement each : {kGuardedStart, kAlignedEnd, kFlushEnd}) {
    placement = each;
    if (fork() == 0) {
      struct sigaction action = {};
      action.sa_sigaction = exit_if_guard;
      action.sa_flags = SA_SIGINFO;
      if (placement == kFlushEnd) sigaction(SIGSEGV, &action, nullptr);
      runtime_init();
      scenario();
      _exit(0);
    }
    int status = -1;
    wait(&status);
    if (WIFEXITED(status) && WEXITSTATUS(status) == kCouldNotRun) _exit(kCouldNotRun);
    if (placement == kFlushEnd) _exit(WIFEXITED(status) && WEXITSTATUS(status) == kTouchedGuard);
    if (WIFSIGNALED(status)) fprintf(stderr, "died: %s\n", strsignal(WTERMSIG(status)));
    if (status != 0) _exit(1);
  }
}
