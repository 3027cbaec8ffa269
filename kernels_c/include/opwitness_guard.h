/* Memory checking for code that was not built with a sanitizer. C11 and C++; one file may include
 * it.
 *
 * Each buffer lies by a region that cannot be accessed, at its end or at its start, and between
 * canaries. A case must run once each way, since a canary shows only writes. Every
 * buffer is mapped twice, so that an input turns read-only with no system call. The mappings are
 * shared, so a process must not fork once it has allocated. */
#ifndef OPWITNESS_GUARD_H
#define OPWITNESS_GUARD_H

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* A guard is wide, so that a bad index times a row's length lands in it. It takes no memory,
 * but a 32-bit process has few addresses, and an emulator keeps a record of each page. */
#if defined(__arm__)
#define OW_GUARD_BYTES ((size_t)1 << 18)
#elif defined(__aarch64__)
#define OW_GUARD_BYTES ((size_t)1 << 22)
#else
#define OW_GUARD_BYTES ((size_t)1 << 26)
#endif
#define OW_LEAST_SLOT_BYTES ((size_t)1 << 16)
#define OW_CANARY_BYTES 64
#define OW_CANARY 0xC5
#define OW_GUARD_ALIGNMENT 64 /* OW_ALIGNMENT */

/* Where one run of a case has its buffers. These are bits, as in protocol.py.
 *
 * An aligned buffer can touch a guard at its end only if its size is a multiple of the alignment.
 * So OW_FLUSH_END gives up the alignment, and all that counts of such a run is whether it touches
 * a guard. If it fails in any other way, OW_ALIGNED_END takes its place, and
 * OW_GUARDED_MALLOC is dropped, since a library may have freed a block that it took for libc's. */
typedef enum {
  OW_FLUSH_END = 1,
  OW_ALIGNED_END = 2,
  OW_GUARDED_START = 4,
  OW_ON_HEAP = 8,        /* On the heap, where ASan checks them. */
  OW_GUARDED_MALLOC = 16 /* No run of its own: the guarded runs also guard what is allocated. */
} OwPlacement;

typedef struct {
  char *writable, *sealed; /* Two views of the same `capacity` bytes. */
  size_t capacity, start, size;
  const char *role; /* "input", "output"... */
  int number;       /* Among the buffers with that role. */
} OwSlot;

static struct {
  OwSlot *slots;
  size_t count, used;
  OwPlacement placement;
  bool is_misaligned; /* Whether any buffer has been misaligned since the last reset. */
} ow_pool;

/* Takes back every buffer, and says where the next ones will lie. */
static inline void ow_guard_reset(OwPlacement placement) {
  ow_pool.used = 0;
  ow_pool.placement = placement;
  ow_pool.is_misaligned = false;
}

static inline size_t ow_slot_extent(size_t capacity) { return 2 * capacity + 4 * OW_GUARD_BYTES; }

static inline void ow_slot_map(OwSlot *slot, size_t size) {
  if (slot->capacity) munmap(slot->writable - OW_GUARD_BYTES, ow_slot_extent(slot->capacity));
  size_t capacity = OW_LEAST_SLOT_BYTES;
  while (capacity < size + 2 * OW_CANARY_BYTES) capacity *= 2;
  const int file = (int)syscall(SYS_memfd_create, "opwitness", 0);
  const int reserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, shared = MAP_SHARED | MAP_FIXED;
  char *region = (char *)mmap(NULL, ow_slot_extent(capacity), PROT_NONE, reserved, -1, 0);
  if (file < 0 || region == MAP_FAILED || ftruncate(file, (off_t)capacity) != 0) {
    perror("no room for guard pages"), abort();
  }
  slot->capacity = capacity;
  slot->writable = region + OW_GUARD_BYTES;
  slot->sealed = slot->writable + capacity + 2 * OW_GUARD_BYTES;
  if (mmap(slot->writable, capacity, PROT_READ | PROT_WRITE, shared, file, 0) == MAP_FAILED ||
      mmap(slot->sealed, capacity, PROT_READ, shared, file, 0) == MAP_FAILED) {
    abort();
  }
  close(file);
}

typedef struct {
  char *bytes;
  size_t size; /* 0 where the buffer touches a guard. */
} OwCanary;

static inline OwCanary ow_canary(const OwSlot *slot, bool is_after) {
  const size_t end = slot->start + slot->size, room = is_after ? slot->capacity - end : slot->start;
  const size_t size = room < OW_CANARY_BYTES ? room : OW_CANARY_BYTES;
  const OwCanary canary = {slot->writable + (is_after ? end : slot->start - size), size};
  return canary;
}

/* Allocates exactly `size` bytes, and sets each to `fill`. */
static inline void *ow_guard_allocate(size_t size, int fill, const char *role, int number) {
  if (ow_pool.used == ow_pool.count) {
    ow_pool.slots = (OwSlot *)realloc(ow_pool.slots, ++ow_pool.count * sizeof(OwSlot));
    if (!ow_pool.slots) abort();
    ow_pool.slots[ow_pool.used].capacity = 0;
  }
  OwSlot *slot = &ow_pool.slots[ow_pool.used++];
  if (slot->capacity < size + 2 * OW_CANARY_BYTES) ow_slot_map(slot, size);
  slot->start = ow_pool.placement == OW_GUARDED_START && size > 0 ? 0 : slot->capacity - size;
  if (ow_pool.placement == OW_ALIGNED_END) slot->start -= slot->start % OW_GUARD_ALIGNMENT;
  if (slot->start % OW_GUARD_ALIGNMENT) ow_pool.is_misaligned = true;
  slot->size = size;
  slot->role = role;
  slot->number = number;
  for (int is_after = 0; is_after < 2; is_after++) {
    const OwCanary canary = ow_canary(slot, is_after);
    memset(canary.bytes, OW_CANARY, canary.size);
  }
  return memset(slot->writable + slot->start, fill, size);
}

/* The buffer that was allocated last, at an address where it can only be read. */
static inline void *ow_guard_seal(void) {
  const OwSlot *slot = &ow_pool.slots[ow_pool.used - 1];
  return slot->sealed + slot->start;
}

typedef struct {
  const OwSlot *slot; /* NULL if no buffer was involved. */
  bool inside;        /* The address is the buffer's own, so this was a write to a sealed one. */
  char words[96];
} OwViolation;

/* What an access to `address`, which has just faulted, did wrong. */
static inline OwViolation ow_guard_explain(const void *address) {
  OwViolation found = {NULL, false, ""};
  for (size_t at = 0; at < ow_pool.used && !found.slot; at++) {
    const OwSlot *slot = &ow_pool.slots[at];
    const char *views[] = {slot->writable, slot->sealed};
    for (int view = 0; view < 2; view++) {
      const long long from_view = (long long)(size_t)address - (long long)(size_t)views[view];
      const long long guard = (long long)OW_GUARD_BYTES,
                      offset = from_view - (long long)slot->start;
      if (from_view < -guard || from_view >= (long long)slot->capacity + guard) continue;
      found.slot = slot;
      found.inside = offset >= 0 && offset < (long long)slot->size;
      const char *how = found.inside ? "wrote to the read-only"
                        : offset < 0 ? "went before the start of"
                                     : "went past the end of";
      snprintf(found.words, sizeof found.words, "%s %s %d", how, slot->role, slot->number);
    }
  }
  return found;
}

static inline bool ow_is_intact(OwCanary canary) {
  return canary.size == 0 || ((unsigned char)canary.bytes[0] == OW_CANARY &&
                              memcmp(canary.bytes, canary.bytes + 1, canary.size - 1) == 0);
}

/* The first buffer whose canary has been overwritten, unless the run was misaligned. */
static inline OwViolation ow_guard_inspect(void) {
  OwViolation found = {NULL, false, ""};
  for (size_t at = 0; at < ow_pool.used && !found.slot && !ow_pool.is_misaligned; at++) {
    const OwSlot *slot = &ow_pool.slots[at];
    const bool is_after = !ow_is_intact(ow_canary(slot, true));
    if (!is_after && ow_is_intact(ow_canary(slot, false))) continue;
    found.slot = slot;
    const char *how = is_after ? "wrote past the end of" : "wrote before the start of";
    snprintf(found.words, sizeof found.words, "%s %s %d", how, slot->role, slot->number);
  }
  return found;
}

/* The status of a process that a guard has ended. */
#define OW_GUARD_STATUS 86

/* sanitizer_log.py reads this line as it does a sanitizer's report. */
static inline void ow_guard_report(OwViolation violation) {
  if (violation.slot) fprintf(stderr, "ERROR: guard: %s\n", violation.words);
}

#endif
