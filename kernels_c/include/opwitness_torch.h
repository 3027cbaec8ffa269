/* Our part of a PyTorch extension's library: an allocator that fills new tensors, and can put them
 * beside guard pages. C++; it is compiled as a source of its own, and Python calls it. */
#ifndef OPWITNESS_TORCH_H
#define OPWITNESS_TORCH_H

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#define OW_WRAPS_HEAP
#include "opwitness_faults.h"

namespace {

int tensor_fill = OW_HEAP_FILL;

class CheckedAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    const size_t alignment = ow_pool.placement == OW_FLUSH_END ? 1 : OW_GUARD_ALIGNMENT;
    const bool is_guarded = ow_pool.placement != OW_ON_HEAP;
    void* data = is_guarded ? ow_heap_allocate(size, alignment, tensor_fill, true) : nullptr;
    if (!data && size > 0) data = memset(c10::alloc_cpu(size), tensor_fill, size);
    return {data, data, release, c10::Device(c10::DeviceType::CPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return release; }

  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }

 private:
  static void release(void* data) {
    if (!ow_heap_free(data)) c10::free_cpu(data);
  }
};

}  // namespace

extern "C" {

__attribute__((weak)) void __asan_poison_memory_region(void const volatile* address, size_t size);

/* Where new tensors lie from now on: one placement, perhaps with OW_GUARDED_MALLOC. */
void ow_place_tensors(int placement) {
  static CheckedAllocator* allocator;
  ow_guard_reset(static_cast<OwPlacement>(placement & ~OW_GUARDED_MALLOC));
  if (!allocator) {
    ow_heap_reserve();
    ow_watch_guards();
    c10::SetCPUAllocator(allocator = new CheckedAllocator, UINT8_MAX);
  }
  ow_guard_malloc(placement & OW_GUARDED_MALLOC);
}

void ow_fill_tensors(int byte) { tensor_fill = byte; }

/* `gaps` holds the start and the size of each, in bytes. Guarded blocks are not ASan's to watch. */
void ow_poison_storage(char* storage, const int64_t* gaps, int64_t count) {
  for (int64_t at = 0; at < count && !ow_heap_block_near(storage); at++) {
    __asan_poison_memory_region(storage + gaps[2 * at], static_cast<size_t>(gaps[2 * at + 1]));
  }
}
}

#endif
