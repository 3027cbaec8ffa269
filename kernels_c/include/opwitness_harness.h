/* Buffers that expose a kernel's mistakes. The fuzzer and every repro.c allocate with these, so
 * that a repro meets the same memory as the run that found it. Include this before any other
 * header, and call ow_guard_reset before allocating. */
#ifndef OPWITNESS_HARNESS_H
#define OPWITNESS_HARNESS_H

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "opwitness_elements.h"
#include "opwitness_faults.h"

/* NULL in a process without ASan. */
__attribute__((weak)) void __asan_poison_memory_region(void const volatile *address, size_t size);
__attribute__((weak)) void __asan_unpoison_memory_region(void const volatile *address, size_t size);

/* Reads as a large number in every dtype. Gaps hold it, since ASan cannot poison under 8 bytes. */
#define OW_GAP_BYTE 0x6D

/* As in model/limits.py. */
#define OW_MOST_ELEMENTS (1 << 24)
#define OW_HUGE_TAIL 128

/* Points to the name of the function that refused. NULL if the kernels' library is too old. */
__attribute__((unused)) static const char **ow_refuser = &ow_refusing_function;

/* The exit status if the kernels do not load. `git bisect run` skips a commit that gives it. */
#define OW_COULD_NOT_RUN 125

#ifdef OW_LIBRARY
/* Adds the kernels of the prebuilt library at that path to our own. */
__attribute__((constructor)) static void ow_load_library(void) {
  void *library = dlopen(OW_LIBRARY, RTLD_NOW | RTLD_LOCAL);
  if (!library) fprintf(stderr, "%s\n", dlerror()), _Exit(OW_COULD_NOT_RUN);
  const int *version = dlsym(library, "ow_interface_version");
  OwKernel **theirs = dlsym(library, "ow_kernels");
  if (!version || !theirs) {
    fprintf(stderr, "%s lacks the symbol %s: build it with an adapter that includes opwitness.h\n",
            OW_LIBRARY, theirs ? "ow_interface_version" : "ow_kernels");
    _Exit(OW_COULD_NOT_RUN);
  }
  if (*version != OW_INTERFACE_VERSION) {
    fprintf(stderr, "%s has interface version %d, and opwitness %d: rebuild it\n", OW_LIBRARY,
            *version, OW_INTERFACE_VERSION);
    _Exit(OW_COULD_NOT_RUN);
  }
  ow_refuser = dlsym(library, "ow_refusing_function");
  OwKernel **end = &ow_kernels;
  while (*end) end = &(*end)->next;
  *end = *theirs;
}
#endif

static inline const OwKernel *ow_find_kernel(const char *op) {
  const OwKernel *kernel = ow_kernels;
  while (kernel && strcmp(kernel->op, op) != 0) kernel = kernel->next;
  return kernel;
}

static inline bool ow_is_on_heap(void) { return ow_pool.placement == OW_ON_HEAP; }

/* Exactly `size` usable bytes. ASan would let one byte of an empty block be read. */
static inline void *ow_fill_block(void *block, size_t size, int fill) {
  if (!block) abort();
  memset(block, fill, size > 0 ? size : 8);
  if (size == 0 && __asan_poison_memory_region) __asan_poison_memory_region(block, 8);
  return block;
}

static inline void *ow_allocate(size_t size, int fill) {
  return ow_fill_block(malloc(size > 0 ? size : 8), size, fill);
}

/* A report names the buffer by its `role`, and by how many with that role came before it. */
static inline void *ow_allocate_data(size_t size, int fill, const char *role) {
  int number = 0;
  for (size_t at = 0; at < ow_pool.used; at++) number += strcmp(ow_pool.slots[at].role, role) == 0;
  if (!ow_is_on_heap()) return ow_guard_allocate(size, fill, role, number);
  void *block = NULL;
  if (posix_memalign(&block, OW_ALIGNMENT, size > 0 ? size : 8) != 0) abort();
  return ow_fill_block(block, size, fill);
}

/* Sets the width of SVE's vectors, where there are any. 0 stands for the least. */
static inline void ow_use_vector_bits(int bits) {
#ifdef __aarch64__
  prctl(PR_SVE_SET_VL, bits ? bits / 8 : 16);
#else
  (void)bits;
#endif
}

static inline size_t ow_item_size(const OwTensor *tensor) { return tensor->dtype.bits / 8; }

/* The bytes from the start of the storage to the end of the last element. */
static inline size_t ow_storage_size(const OwTensor *tensor) {
  const int64_t count = ow_numel(tensor);
  const int64_t span = count > 0 ? ow_place(tensor, count - 1) + 1 : 0;
  return tensor->byte_offset + (size_t)span * ow_item_size(tensor);
}

/* A tensor with no data, as `prepare` sees its inputs. `layout` is the shape, then the strides. */
static inline OwTensor ow_describe(OwDType dtype, int ndim, const int64_t *layout, int64_t offset) {
  OwTensor tensor = {.device = {1, 0}, .ndim = ndim, .dtype = {dtype >> 8, dtype & 0xFF, 1}};
  tensor.shape = ow_allocate(ndim * sizeof(int64_t), 0);
  tensor.strides = ow_allocate(ndim * sizeof(int64_t), 0);
  for (int dim = 0; dim < ndim; dim++) {
    tensor.shape[dim] = layout[dim];
    tensor.strides[dim] = layout[ndim + dim];
  }
  tensor.byte_offset = (uint64_t)offset * ow_item_size(&tensor);
  return tensor;
}

/* Whether the elements lie side by side, in row-major order. */
static inline bool ow_is_packed(const OwTensor *tensor) {
  int64_t step = 1;
  for (int dim = tensor->ndim - 1; dim >= 0; step *= tensor->shape[dim--]) {
    if (tensor->shape[dim] != 1 && tensor->strides[dim] != step) return false;
  }
  return true;
}

static inline void ow_poison_gaps(const OwTensor *tensor) {
  if (tensor->byte_offset == 0 && ow_is_packed(tensor)) return;
  const size_t item = ow_item_size(tensor), slots = ow_storage_size(tensor) / item;
  char *used = ow_allocate(slots + 1, 0);
  for (int64_t n = 0, count = ow_numel(tensor); n < count; n++) {
    used[tensor->byte_offset / item + ow_place(tensor, n)] = 1;
  }
  for (size_t start = 0, end; start < slots; start = end + 1) {
    for (end = start; end < slots && !used[end];) end++;
    if (end > start) {
      __asan_poison_memory_region((char *)tensor->data + start * item, (end - start) * item);
    }
  }
  free(used);
}

/* Whether its storage is too large to fill. Only the pages of its elements can then be touched. */
static inline bool ow_is_far(const OwTensor *tensor) {
  return ow_storage_size(tensor) / ow_item_size(tensor) > OW_MOST_ELEMENTS;
}

/* How many of `count` elements are neither supplied nor judged: none, or for a huge tensor all but
 * the last few. In an input they are zeros, which take no memory. */
static inline int64_t ow_padding(int64_t count) {
  return count > OW_MOST_ELEMENTS ? count - OW_HUGE_TAIL : 0;
}

static inline size_t ow_in_pages(size_t size) {
  const size_t page = sysconf(_SC_PAGESIZE);
  return (size + page - 1) / page * page;
}

/* Maps `size` bytes, after as many inaccessible ones, where an overflowed index would lead. */
static inline void *ow_reserve(size_t size, int access) {
  const int zero = open("/dev/zero", O_RDONLY);
  size = ow_in_pages(size);
  char *start = mmap(NULL, 2 * size, PROT_NONE, MAP_PRIVATE, zero, 0);
  if (start == MAP_FAILED || mprotect(start + size, size, access) != 0) {
    perror("no room for a far or huge tensor"), _Exit(OW_COULD_NOT_RUN);
  }
  close(zero);
#ifdef MADV_HUGEPAGE
  if (access != PROT_NONE) madvise(start + size, size, MADV_HUGEPAGE);
#endif
  return start + size;
}

static inline void ow_unreserve(OwTensor *tensor, size_t size) {
  munmap((char *)tensor->data - ow_in_pages(size), 2 * ow_in_pages(size));
  tensor->data = NULL;
}

static inline void ow_reserve_input(OwTensor *tensor) {
  const int64_t count = ow_numel(tensor), padding = ow_padding(count);
  const size_t page = sysconf(_SC_PAGESIZE);
  tensor->data = ow_reserve(ow_storage_size(tensor), padding ? PROT_READ : PROT_NONE);
  for (int64_t n = padding; n < count; n++) {
    const uintptr_t address = (uintptr_t)ow_address(tensor, ow_place(tensor, n));
    mprotect((void *)(address / page * page), page, PROT_READ | PROT_WRITE);
  }
}

/* An input in an allocation of its own, in which only its elements may be touched. */
static inline OwTensor ow_input(OwDType dtype, int ndim, const int64_t *layout, int64_t offset) {
  OwTensor tensor = ow_describe(dtype, ndim, layout, offset);
  if (ow_is_far(&tensor)) return ow_reserve_input(&tensor), tensor;
  tensor.data = ow_allocate_data(ow_storage_size(&tensor), OW_GAP_BYTE, "input");
  if (ow_is_on_heap()) ow_poison_gaps(&tensor);
  return tensor;
}

/* Makes the input that was allocated last read-only, where guard pages check it. */
static inline void ow_seal(OwTensor *tensor) {
  if (!ow_is_on_heap() && !ow_is_far(tensor)) tensor->data = ow_guard_seal();
}

static inline OwOutput ow_output(OwDType dtype, int ndim, const int64_t *layout) {
  OwOutput output = {.tensor = ow_describe(dtype, ndim, layout, 0)};
  const size_t size = ow_storage_size(&output.tensor);
  output.capacity = (int64_t)(size / ow_item_size(&output.tensor));
  output.tensor.data = ow_padding(output.capacity) ? ow_reserve(size, PROT_READ | PROT_WRITE)
                                                   : ow_allocate_data(size, 0, "output");
  return output;
}

static inline size_t ow_capacity_size(const OwOutput *output) {
  return (size_t)output->capacity * ow_item_size(&output->tensor);
}

/* Fill the outputs before each call, so that what the kernel does not write stands out. */
static inline void ow_fill_outputs(const OwCall *call, int fill) {
  for (int64_t at = 0; at < call->output_count; at++) {
    const OwOutput *output = &call->outputs[at];
    const size_t skipped = ow_padding(output->capacity) * ow_item_size(&output->tensor);
    memset((char *)output->tensor.data + skipped, fill, ow_capacity_size(output) - skipped);
  }
}

/* Whether the kernel kept to the output's final size: the rest of its capacity is off limits. */
static inline bool ow_stayed_inside(const OwOutput *output, int fill) {
  const OwTensor *tensor = &output->tensor;
  for (int dim = 0; dim < tensor->ndim; dim++) {
    if (tensor->shape[dim] < 0 || tensor->strides[dim] < 0) return false;
  }
  const size_t used = ow_storage_size(tensor), capacity = ow_capacity_size(output);
  for (size_t at = used; at < capacity && !ow_padding(output->capacity); at++) {
    if (((const unsigned char *)tensor->data)[at] != fill) return false;
  }
  return used <= capacity;
}

static inline int64_t ow_first_overrun(const OwCall *call, int fill) {
  for (int64_t at = 0; at < call->output_count; at++) {
    if (!ow_stayed_inside(&call->outputs[at], fill)) return at;
  }
  return -1;
}

/* A copy for ow_unchanged: an input's storage with its gaps, or only a far input's elements. */
__attribute__((no_sanitize_address)) static inline char *ow_snapshot(const OwTensor *tensor) {
  const size_t size = ow_storage_size(tensor), item = ow_item_size(tensor);
  if (ow_is_far(tensor)) {
    char *elements = ow_allocate(ow_numel(tensor) * item, 0);
    for (int64_t n = 0; n < ow_numel(tensor); n++) {
      memcpy(elements + n * item, ow_address(tensor, ow_place(tensor, n)), item);
    }
    return elements;
  }
  char *copy = ow_allocate(size, 0);
  if (tensor->byte_offset == 0 && ow_is_packed(tensor)) return memcpy(copy, tensor->data, size);
  for (size_t at = 0; at < size; at++) copy[at] = ((const volatile char *)tensor->data)[at];
  return copy;
}

static inline bool ow_unchanged(const OwTensor *tensor, const char *snapshot) {
  if (ow_is_far(tensor)) {
    char *now = ow_snapshot(tensor);
    const bool is_same = memcmp(now, snapshot, ow_numel(tensor) * ow_item_size(tensor)) == 0;
    return free(now), is_same;
  }
  const size_t size = ow_storage_size(tensor);
  if (ow_is_on_heap()) __asan_unpoison_memory_region(tensor->data, size);
  return memcmp(tensor->data, snapshot, size) == 0;
}

static inline void ow_release(OwTensor *tensor) {
  if (ow_is_on_heap()) free(tensor->data);
  free(tensor->shape);
  free(tensor->strides);
}

static inline void ow_release_input(OwTensor *tensor) {
  if (tensor->data && ow_is_far(tensor)) ow_unreserve(tensor, ow_storage_size(tensor));
  ow_release(tensor);
}

static inline void ow_release_output(OwOutput *output) {
  if (ow_padding(output->capacity)) ow_unreserve(&output->tensor, ow_capacity_size(output));
  ow_release(&output->tensor);
}

#endif
