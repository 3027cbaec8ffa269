/* Shorthand that keeps a generated repro.c short. */
#ifndef OPWITNESS_REPRO_H
#define OPWITNESS_REPRO_H

#include "opwitness_harness.h"
#include "opwitness_untraced.h"

#define OW_LAYOUT(...) ((const int64_t[]){__VA_ARGS__})
#define OW_NONE {.kind = OW_VALUE_NONE}
#define OW_INTEGER(value) {.kind = OW_VALUE_INTEGER, .integer = (value), .real = (double)(value)}
#define OW_REAL(value) {.kind = OW_VALUE_REAL, .real = (value)}
#define OW_STRING(value) {.kind = OW_VALUE_STRING, .string = (value)}
#define OW_DTYPE(value) {.kind = OW_VALUE_DTYPE, .dtype = (value)}
#define OW_TENSOR(value) {.kind = OW_VALUE_TENSOR, .tensor = &(value)}
#define OW_LIST(count, ...) \
  {.kind = OW_VALUE_LIST, .length = (count), .items = (const OwValue[]){__VA_ARGS__}}

/* Writes the listed values `times` over, from the `first` element in logical order. */
#define OW_PUT(tensor, first, times, ...)                             \
  ow_put(&(tensor), first, times, (const long double[]){__VA_ARGS__}, \
         sizeof((const long double[]){__VA_ARGS__}) / sizeof(long double))

/* For integers that no double holds, since `long double` is no wider on 32-bit Arm. */
#define OW_PUT_WIDE(tensor, first, times, ...)                         \
  ow_put_wide(&(tensor), first, times, (const int64_t[]){__VA_ARGS__}, \
              sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t))

#define OW_EXPECT(condition)                                 \
  do {                                                       \
    if (!(condition)) {                                      \
      fprintf(stderr, "defect: expected %s\n", #condition); \
      return 1;                                              \
    }                                                        \
  } while (0)

static bool ow_guards_malloc;

#ifdef OW_GUARDED
#include <sys/wait.h>

static void ow_inspect_canaries(void) { ow_die_if(ow_guard_inspect()); }

/* Runs the program in a child for each placement of its buffers, until one fails. Those with
 * OW_GUARDED_MALLOC can fail only by touching a guard. */
__attribute__((constructor)) static void ow_try_each_placement(void) {
  const int placements[] = {OW_ON_HEAP, OW_FLUSH_END | OW_GUARDED_MALLOC,
                            OW_GUARDED_START | OW_GUARDED_MALLOC, OW_GUARDED_START, OW_ALIGNED_END};
  for (int at = __asan_poison_memory_region ? 0 : 1; at < 5; at++) {
    ow_guards_malloc = placements[at] & OW_GUARDED_MALLOC;
    int status = 0;
    const pid_t child = fork();
    if (child == 0) {
      ow_guard_reset((OwPlacement)(placements[at] & ~OW_GUARDED_MALLOC));
      ow_watch_guards();
      atexit(ow_inspect_canaries);
      return;
    }
    if (child < 0 || waitpid(child, &status, 0) < 0) perror("fork"), _exit(OW_COULD_NOT_RUN);
    if (WIFEXITED(status) && WEXITSTATUS(status) == OW_COULD_NOT_RUN) _exit(OW_COULD_NOT_RUN);
    const bool touched_guard = WIFEXITED(status) && WEXITSTATUS(status) == OW_GUARD_STATUS;
    if (ow_guards_malloc && !touched_guard) continue;
    if (WIFSIGNALED(status)) fprintf(stderr, "defect: died of signal %d\n", WTERMSIG(status));
    if (status != 0) _exit(1);
  }
  _exit(0);
}
#else
__attribute__((constructor)) static void ow_use_the_heap(void) { ow_guard_reset(OW_ON_HEAP); }
#endif

__attribute__((constructor)) static void ow_use_least_vectors(void) { ow_use_vector_bits(0); }

/* A repro does not free its last call's memory. */
const char *__asan_default_options(void) { return "detect_leaks=0"; }

static inline const OwKernel *ow_require_kernel(const char *op) {
  const OwKernel *kernel = ow_find_kernel(op);
  if (!kernel) fprintf(stderr, "could not run: no kernel for %s\n", op), _exit(OW_COULD_NOT_RUN);
  return kernel;
}

static inline bool ow_holds_floats(const OwTensor *tensor) {
  return ow_is_float(ow_dtype(tensor)) || ow_is_float8(ow_dtype(tensor));
}

static inline void ow_put(const OwTensor *tensor, int64_t first, int64_t times,
                          const long double *values, int64_t count) {
  for (int64_t n = 0; n < times * count; n++) {
    const int64_t place = ow_place(tensor, first + n);
    if (ow_holds_floats(tensor)) {
      ow_store(tensor, place, (double)values[n % count]);
    } else {
      ow_store_integer(tensor, place, (int64_t)values[n % count]);
    }
  }
}

static inline void ow_put_wide(const OwTensor *tensor, int64_t first, int64_t times,
                               const int64_t *values, int64_t count) {
  for (int64_t n = 0; n < times * count; n++) {
    ow_store_integer(tensor, ow_place(tensor, first + n), values[n % count]);
  }
}

static inline OwStatus ow_call(OwFunction function, OwCall *call, const OwValue *args, int fill) {
  if (!function) return OW_OK;
  call->args = args;
  ow_fill_outputs(call, fill);
  ow_guard_malloc(ow_guards_malloc);
  const OwStatus status = function(call);
  ow_guard_malloc(false);
  if (status != OW_OK) fprintf(stderr, "the kernel refused: %s\n", call->message);
  return status;
}

/* The next instance may be given the same memory. */
static inline void ow_end_instance(OwCall *call) {
  for (int64_t at = 0; at < call->output_count; at++) ow_release_output(&call->outputs[at]);
  free(call->state);
  ow_die_if(ow_guard_inspect());
  ow_guard_reset(ow_pool.placement);
}

static inline bool ow_equal(const int64_t *got, const int64_t *expected, int count) {
  return count == 0 || memcmp(got, expected, count * sizeof *got) == 0;
}

/* Whether the `n`th element is within `tolerance` of `expected`. */
static inline bool ow_close(const OwTensor *tensor, int64_t n, long double expected,
                            double tolerance) {
  if (n >= ow_numel(tensor)) return false;
  const int64_t place = ow_place(tensor, n);
  const long double got = ow_holds_floats(tensor) ? (long double)ow_load(tensor, place)
                                                  : (long double)ow_load_integer(tensor, place);
  fprintf(stderr, "element %lld is %.17Lg\n", (long long)n, got);
  return got == expected || (isnan(got) && isnan(expected)) || fabsl(got - expected) <= tolerance;
}

/* The same for an integer that no double holds. */
static inline bool ow_close_wide(const OwTensor *tensor, int64_t n, int64_t expected,
                                 double tolerance) {
  if (n >= ow_numel(tensor)) return false;
  const int64_t got = ow_load_integer(tensor, ow_place(tensor, n));
  const uint64_t rise = (uint64_t)got - (uint64_t)expected;
  fprintf(stderr, "element %lld is %lld\n", (long long)n, (long long)got);
  return (double)(got < expected ? -rise : rise) <= tolerance;
}

static inline bool ow_written(const OwTensor *tensor, int64_t n, int fill) {
  if (n >= ow_numel(tensor)) return true;
  const unsigned char *bytes = ow_address(tensor, ow_place(tensor, n));
  for (size_t at = 0; at < ow_item_size(tensor); at++) {
    if (bytes[at] != fill) return true;
  }
  return false;
}

#endif
