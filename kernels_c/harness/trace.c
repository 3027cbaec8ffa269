/* What -fsanitize-coverage=trace-pc,trace-cmp calls. Each edge or comparison is reported the first
 * time that it occurs in an epoch, so most cases report nothing. model/trace.py reads the records. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

enum { EDGE, EQUAL, INTEGER, REAL };
enum { SLOT_BITS = 16, MOST_KEYS = 1 << (SLOT_BITS - 1), MOST_RECORDS = 4096, SITES = 256 };
/* Constants below this are not reported, since any generator reaches them. Operands above it count
 * as alike. */
enum { SMALL = 5 };

typedef struct {
  int64_t kind, site, first, second;
} Record;

extern const char __ehdr_start[] __attribute__((visibility("hidden")));
#if defined(__aarch64__)
/* The builtin would also strip a signature, which under qemu costs more than all the rest. */
#define RETURN_ADDRESS (((const uintptr_t *)__builtin_frame_address(0))[1] & 0xFFFFFFFFFFFF)
#elif defined(__arm__)
#define RETURN_ADDRESS ((uintptr_t)__builtin_return_address(0) & ~1) /* That bit means Thumb. */
#else
#define RETURN_ADDRESS ((uintptr_t)__builtin_return_address(0))
#endif
#define SITE ((uint64_t)(RETURN_ADDRESS - (uintptr_t)__ehdr_start))

Record ow_trace_records[MOST_RECORDS];
int64_t ow_trace_count;

static uint64_t seen[1 << SLOT_BITS], previous;
static int64_t epoch, keys;
static bool is_on;

/* Called before each case. Epoch 0 is not traced. */
void ow_trace_begin(int64_t wanted) {
  is_on = wanted != 0;
  previous = ow_trace_count = 0;
  if (!is_on || wanted == epoch) return;
  epoch = wanted, keys = 0;
  memset(seen, 0, sizeof seen);
}

/* The case's later runs take the same branches as its first. */
void ow_trace_pause(void) { is_on = false; }

static inline size_t slot_of(uint64_t key) { return key * 0x9E3779B97F4A7C15 >> (64 - SLOT_BITS); }

__attribute__((noinline)) static void insert(uint64_t key, int64_t kind, int64_t site,
                                             int64_t first, int64_t second) {
  size_t slot = slot_of(key);
  for (; seen[slot]; slot = (slot + 1) % (1 << SLOT_BITS)) {
    if (seen[slot] == key) return;
  }
  const int64_t at = ow_trace_count; /* Read once, since a kernel's threads may race. */
  if (keys >= MOST_KEYS || at >= MOST_RECORDS) return;
  seen[slot] = key, keys++;
  ow_trace_records[at] = (Record){kind, site, first, second};
  ow_trace_count = at + 1;
}

static inline void note(uint64_t detail, int kind, uint64_t site, int64_t first, int64_t second) {
  const uint64_t key = (detail << 30 ^ site << 2) | kind;
  if (seen[slot_of(key)] != key) insert(key, kind, site, first, second);
}

void __sanitizer_cov_trace_pc(void) {
  if (!is_on) return;
  const uint64_t from = previous;
  previous = SITE;
  note(from, EDGE, SITE, from, 0);
}

static inline void compare(uint64_t site, int64_t constant, int64_t other) {
  if (!is_on || (uint64_t)(constant + 1) <= SMALL) return;
  if (other == constant) {
    note(constant, EQUAL, site, constant, 0);
  } else {
    const uint64_t bucket = (uint64_t)other < SMALL ? (uint64_t)other : SMALL;
    note((uint64_t)constant << 3 | bucket, INTEGER, site, constant, other);
  }
}

/* The compiler does not say which operand is a constant, so take the one that stays the same while
 * the other changes. Each site reports only its first constant. */
static void compare_reals(uint64_t site, double left, double right) {
  static struct {
    uint64_t site;
    double left, right;
  } last[SITES];
  if (!is_on) return;
  const size_t at = site % SITES;
  if (last[at].site == site && (last[at].left == left) != (last[at].right == right)) {
    int64_t bits;
    memcpy(&bits, last[at].left == left ? &left : &right, sizeof bits);
    note(0, REAL, site, bits, 0);
  }
  last[at].site = site, last[at].left = left, last[at].right = right;
}

#define COMPARISONS(bytes, type)                                                      \
  void __sanitizer_cov_trace_const_cmp##bytes(u##type constant, u##type other) {      \
    compare(SITE, (type)constant, (type)other);                                       \
  }                                                                                   \
  void __sanitizer_cov_trace_cmp##bytes(u##type left, u##type right) { (void)left, (void)right; }

COMPARISONS(1, int8_t)
COMPARISONS(2, int16_t)
COMPARISONS(4, int32_t)
COMPARISONS(8, int64_t)

void __sanitizer_cov_trace_cmpf(float left, float right) { compare_reals(SITE, left, right); }
void __sanitizer_cov_trace_cmpd(double left, double right) { compare_reals(SITE, left, right); }

/* `cases` holds their count, their width, and then each one. */
void __sanitizer_cov_trace_switch(uint64_t value, const uint64_t *cases) {
  const uint64_t key = ((value < SMALL ? value + 1 : SMALL + 1) << 61 ^ SITE << 2) | EQUAL;
  if (!is_on || seen[slot_of(key)] == key) return;
  const int64_t before = ow_trace_count;
  insert(key, EQUAL, SITE, -1, 0);
  for (uint64_t at = 0; ow_trace_count > before && at < cases[0]; at++) {
    compare(SITE, (int64_t)cases[2 + at], (int64_t)value);
  }
}
