/* Guard pages for the memory that a kernel allocates itself, since ASan misses many vector loads
 * and stores. C11 and C++; one file may include it.
 *
 * Unlike the buffers of opwitness_guard.h, a block lives until it is freed. With OW_WRAPS_HEAP, and
 * the linker's --wrap for each of the functions at the end, a kernel's `malloc` comes here. */
#ifndef OPWITNESS_HEAP_H
#define OPWITNESS_HEAP_H

#include <stdint.h>

#include "opwitness_guard.h"

/* Each slot has a guard of its own size on both sides. What finds no slot is left to ASan. */
#define OW_HEAP_SLOTS 64
#define OW_HEAP_SLOT_BYTES ((size_t)1 << 20)
#define OW_HEAP_BYTES ((2 * OW_HEAP_SLOTS + 1) * OW_HEAP_SLOT_BYTES)
#define OW_HEAP_FILL 0xBE /* As in ASan's own new blocks. */

typedef struct {
  char *start; /* NULL until the slot is first used. */
  size_t size;
  bool is_tensor;
} OwBlock;

static struct {
  char *region;
  uint64_t taken; /* A bit for each slot. A kernel's threads may allocate too. */
  OwBlock blocks[OW_HEAP_SLOTS];
  bool guards_malloc;
} ow_heap;

static inline void ow_heap_reserve(void) {
  if (ow_heap.region) return;
  const int reserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  ow_heap.region = (char *)mmap(NULL, OW_HEAP_BYTES, PROT_NONE, reserved, -1, 0);
  if (ow_heap.region == MAP_FAILED) abort();
}

/* From now on, whether `malloc` and `new` give guarded blocks. */
static inline void ow_guard_malloc(bool is_wanted) {
  if (is_wanted) ow_heap_reserve();
  ow_heap.guards_malloc = is_wanted;
}

static inline int ow_heap_take_slot(void) {
  uint64_t taken = __atomic_load_n(&ow_heap.taken, __ATOMIC_RELAXED);
  while (~taken) {
    const int slot = __builtin_ctzll(~taken);
    taken = __atomic_fetch_or(&ow_heap.taken, (uint64_t)1 << slot, __ATOMIC_ACQUIRE);
    if (!(taken >> slot & 1)) return slot;
  }
  return -1;
}

/* A block at the start or the end of a slot, as the run's placement says. NULL if none is free. */
static inline void *ow_heap_allocate(size_t size, size_t alignment, int fill, bool is_tensor) {
  const bool fits = size > 0 && size <= OW_HEAP_SLOT_BYTES && alignment > 0 && alignment <= 4096;
  const int slot = fits ? ow_heap_take_slot() : -1;
  if (slot < 0) return NULL;
  char *first = ow_heap.region + (2 * (size_t)slot + 1) * OW_HEAP_SLOT_BYTES;
  OwBlock *block = &ow_heap.blocks[slot];
  if (!block->start && mprotect(first, OW_HEAP_SLOT_BYTES, PROT_READ | PROT_WRITE) != 0) abort();
  const size_t room = ow_pool.placement == OW_GUARDED_START ? 0 : OW_HEAP_SLOT_BYTES - size;
  block->start = first + room - room % alignment;
  block->size = size;
  block->is_tensor = is_tensor;
  return memset(block->start, fill, size);
}

/* The block in use that is nearest to an address in the guarded heap. NULL for any other. */
static inline OwBlock *ow_heap_block_near(const void *address) {
  const size_t at = (size_t)address - (size_t)ow_heap.region - OW_HEAP_SLOT_BYTES / 2;
  const size_t slot = at / (2 * OW_HEAP_SLOT_BYTES);
  if (!ow_heap.region || slot >= OW_HEAP_SLOTS) return NULL;
  const uint64_t taken = __atomic_load_n(&ow_heap.taken, __ATOMIC_RELAXED);
  return taken >> slot & 1 ? &ow_heap.blocks[slot] : NULL;
}

/* Returns whether the address was that of a guarded block. */
static inline bool ow_heap_free(const void *address) {
  const OwBlock *block = ow_heap_block_near(address);
  if (!block || block->start != address) return false;
  __atomic_fetch_and(&ow_heap.taken, ~((uint64_t)1 << (block - ow_heap.blocks)), __ATOMIC_RELEASE);
  return true;
}

#ifdef OW_WRAPS_HEAP
#ifdef __cplusplus
extern "C" {
#endif

/* The linker makes `__real_f` stand for `f`. C code alone has no `new` or `delete`. */
#define OW_WRAP(type, name, ...)                      \
  __attribute__((weak)) type __real_##name(__VA_ARGS__); \
  type __wrap_##name(__VA_ARGS__)

static inline void *ow_if_guarded(size_t size, size_t alignment) {
  return ow_heap.guards_malloc ? ow_heap_allocate(size, alignment, OW_HEAP_FILL, false) : NULL;
}

OW_WRAP(void *, malloc, size_t size) {
  void *block = ow_if_guarded(size, 1);
  return block ? block : __real_malloc(size);
}

OW_WRAP(void *, calloc, size_t count, size_t size) {
  size_t total;
  void *block = __builtin_mul_overflow(count, size, &total) ? NULL : ow_if_guarded(total, 1);
  return block ? memset(block, 0, total) : __real_calloc(count, size);
}

OW_WRAP(void *, aligned_alloc, size_t alignment, size_t size) {
  void *block = ow_if_guarded(size, alignment);
  return block ? block : __real_aligned_alloc(alignment, size);
}

OW_WRAP(int, posix_memalign, void **result, size_t alignment, size_t size) {
  void *block = ow_if_guarded(size, alignment);
  if (!block) return __real_posix_memalign(result, alignment, size);
  *result = block;
  return 0;
}

OW_WRAP(void, free, void *address) {
  if (!ow_heap_free(address)) __real_free(address);
}

OW_WRAP(void *, realloc, void *address, size_t size) {
  const OwBlock *old = ow_heap_block_near(address);
  if (!old) return __real_realloc(address, size);
  void *block = __wrap_malloc(size);
  if (!block) return NULL;
  memcpy(block, address, size < old->size ? size : old->size);
  __wrap_free(address);
  return block;
}

#define OW_WRAP_NEW_AND_DELETE(create, destroy, destroy_sized)             \
  OW_WRAP(void *, create, size_t size) {                                   \
    void *block = ow_if_guarded(size, 1);                                  \
    return block ? block : __real_##create(size);                          \
  }                                                                        \
  OW_WRAP(void, destroy, void *address) {                                  \
    if (!ow_heap_free(address)) __real_##destroy(address);                 \
  }                                                                        \
  OW_WRAP(void, destroy_sized, void *address, size_t size) {               \
    if (!ow_heap_free(address)) __real_##destroy_sized(address, size);     \
  }

#if SIZE_MAX > UINT32_MAX
OW_WRAP_NEW_AND_DELETE(_Znwm, _ZdlPv, _ZdlPvm)
OW_WRAP_NEW_AND_DELETE(_Znam, _ZdaPv, _ZdaPvm)
#else
OW_WRAP_NEW_AND_DELETE(_Znwj, _ZdlPv, _ZdlPvj)
OW_WRAP_NEW_AND_DELETE(_Znaj, _ZdaPv, _ZdaPvj)
#endif

#ifdef __cplusplus
}
#endif
#endif

#endif
