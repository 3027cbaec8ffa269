/* The interface between opwitness and a C or C++ kernel. Header only; docs/c-kernels.md has a tour.
 *
 * A kernel is a function `OwStatus kernel(OwCall *call)`, registered with OW_KERNEL. It reads
 * `call->args`, which follow the op's schema with every default filled in, and writes
 * `call->outputs`, which the caller has allocated.
 */
#ifndef OPWITNESS_H
#define OPWITNESS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cpp_exceptions
#include <exception>
#endif

/* Raised whenever a library that was built with an older header would be misread. */
#define OW_INTERFACE_VERSION 1
#define OW_MAX_RANK 16
/* Every tensor's `data` is a multiple of this, as in torch. `byte_offset` may be any element's. */
#define OW_ALIGNMENT 64

/* A dtype as one number, so that it can be switched on: DLPack's type code, then the bits. */
typedef enum {
  OW_INT8 = 0 << 8 | 8,
  OW_INT16 = 0 << 8 | 16,
  OW_INT32 = 0 << 8 | 32,
  OW_INT64 = 0 << 8 | 64,
  OW_UINT8 = 1 << 8 | 8,
  OW_FLOAT16 = 2 << 8 | 16,
  OW_FLOAT32 = 2 << 8 | 32,
  OW_FLOAT64 = 2 << 8 | 64,
  OW_BFLOAT16 = 4 << 8 | 16,
  OW_BOOL = 6 << 8 | 8,
  OW_FLOAT8_E4M3FN = 10 << 8 | 8,
  OW_FLOAT8_E4M3FNUZ = 11 << 8 | 8,
  OW_FLOAT8_E5M2 = 12 << 8 | 8,
  OW_FLOAT8_E5M2FNUZ = 13 << 8 | 8
} OwDType;

/* Laid out like DLPack's DLTensor. Element [i, j] lies `i * strides[0] + j * strides[1]`
 * elements after `(char *)data + byte_offset`. Strides are never NULL or negative; they may be 0. */
typedef struct {
  void *data;
  struct {
    int32_t device_type; /* Always 1, the CPU. */
    int32_t device_id;
  } device;
  int32_t ndim;
  struct {
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
  } dtype;
  int64_t *shape;
  int64_t *strides;
  uint64_t byte_offset;
} OwTensor;

typedef enum {
  OW_VALUE_NONE,
  OW_VALUE_INTEGER, /* int, SymInt, bool and an integral Scalar; `real` is set too */
  OW_VALUE_REAL,
  OW_VALUE_STRING,
  OW_VALUE_DTYPE,
  OW_VALUE_TENSOR,
  OW_VALUE_LIST
} OwValueKind;

/* One argument. Fields that do not apply are zero, so an absent tensor's `tensor` is NULL. */
typedef struct OwValue {
  OwValueKind kind;
  int64_t integer;
  double real;
  const char *string;
  OwDType dtype;
  const OwTensor *tensor; /* Its data may be written only if the schema says so. */
  const struct OwValue *items;
  int64_t length;
} OwValue;

/* An output arrives with the shape that was planned for it or, on a later call to the same
 * instance, with the shape that the previous call left. Give it the right one with ow_resize. */
typedef struct {
  OwTensor tensor;
  int64_t capacity; /* In elements. */
} OwOutput;

typedef enum {
  OW_OK,
  OW_ILLEGAL,    /* The call breaks the op's rules. */
  OW_UNSUPPORTED /* The call may be legal, but this kernel lacks its dtype or layout. */
} OwStatus;

typedef struct {
  const OwValue *args;
  int64_t arg_count;
  OwOutput *outputs;
  int64_t output_count;
  void *state; /* For `prepare` to set. It comes from malloc, and the caller frees it. */
  char message[256];
  const char *file; /* Where the kernel refused. */
  int line;
} OwCall;

typedef OwStatus (*OwFunction)(OwCall *call);

/* The function that holds `OwCall.line`. It lies outside that struct so that libraries without it
 * still load. */
__attribute__((weak, visibility("default"))) const char *ow_refusing_function;

#define OW_REFUSE_UNLESS(status, call, condition, ...)                \
  do {                                                                \
    if (!(condition)) {                                               \
      snprintf((call)->message, sizeof (call)->message, __VA_ARGS__); \
      (call)->file = __FILE__;                                        \
      (call)->line = __LINE__;                                        \
      ow_refusing_function = __extension__ __PRETTY_FUNCTION__;       \
      return status;                                                  \
    }                                                                 \
  } while (0)

/* Return from the kernel with a printf-style message unless `condition` holds. */
#define OW_REQUIRE(call, ...) OW_REFUSE_UNLESS(OW_ILLEGAL, call, __VA_ARGS__)
#define OW_SUPPORT(call, ...) OW_REFUSE_UNLESS(OW_UNSUPPORTED, call, __VA_ARGS__)

/* Pass on a helper's refusal. */
#define OW_TRY(expression)                    \
  do {                                        \
    const OwStatus ow_status = (expression);  \
    if (ow_status != OW_OK) return ow_status; \
  } while (0)

typedef struct OwKernel {
  const char *op;
  OwFunction prepare;
  OwFunction run;
  const char *supports;
  struct OwKernel *next;
} OwKernel;

/* A library's kernels, and its header's version. Weak, so that each file may define them. */
__attribute__((weak, visibility("default"))) OwKernel *ow_kernels;
__attribute__((weak, visibility("default"))) int ow_interface_version = OW_INTERFACE_VERSION;

#ifdef __cpp_exceptions
/* An exception refuses the call. */
static inline OwStatus ow_catching(OwFunction function, OwCall *call) {
  try {
    return function ? function(call) : OW_OK;
  } catch (const std::exception &error) {
    snprintf(call->message, sizeof call->message, "%s", error.what());
  } catch (const char *text) {
    snprintf(call->message, sizeof call->message, "%s", text ? text : "");
  } catch (...) {
    snprintf(call->message, sizeof call->message, "threw something that is no std::exception");
  }
  return OW_ILLEGAL;
}
#define OW_ENTRY(function) [](OwCall *call) { return ow_catching(function, call); }
#else
#define OW_ENTRY(function) function
#endif

#define OW_JOIN_(a, b) a##b
#define OW_JOIN(a, b) OW_JOIN_(a, b)

/* Registers a kernel that is planned once: `prepare` sees the largest shape of every input, with
 * no data, and `run` is then called any number of times with shapes up to those. It is called only
 * with what it `supports`, such as "float32 index=int64 contiguous"; "" is anything. */
#define OW_PLANNED_KERNEL_FOR(op, prepare, run, supports)                          \
  __attribute__((constructor)) static void OW_JOIN(ow_register_, __LINE__)(void) { \
    static OwKernel kernel = {op, OW_ENTRY(prepare), OW_ENTRY(run), supports, NULL}; \
    kernel.next = ow_kernels;                                                      \
    ow_kernels = &kernel;                                                          \
  }
#define OW_PLANNED_KERNEL(op, prepare, run) OW_PLANNED_KERNEL_FOR(op, prepare, run, "")

/* Registers `run` for an overload, such as "aten.embedding.default". */
#define OW_KERNEL_FOR(op, run, supports) OW_PLANNED_KERNEL_FOR(op, NULL, run, supports)
#define OW_KERNEL(op, run) OW_KERNEL_FOR(op, run, "")

/* A pointer to a tensor's first element, or NULL for an absent tensor. */
#define OW_DATA(type, tensor) ((type *)ow_first(tensor))

static inline OwDType ow_dtype(const OwTensor *tensor) {
  return (OwDType)(tensor->dtype.code << 8 | tensor->dtype.bits);
}

static inline int64_t ow_numel(const OwTensor *tensor) {
  int64_t count = 1;
  for (int dim = 0; dim < tensor->ndim; dim++) count *= tensor->shape[dim];
  return count;
}

/* The address of the element `place` elements after the first. */
static inline void *ow_address(const OwTensor *tensor, int64_t place) {
  return (char *)tensor->data + tensor->byte_offset + place * (tensor->dtype.bits / 8);
}

static inline void *ow_first(const OwTensor *tensor) { return tensor ? ow_address(tensor, 0) : NULL; }

/* The place of the `n`th element in logical row-major order. */
static inline int64_t ow_place(const OwTensor *tensor, int64_t n) {
  int64_t place = 0;
  for (int dim = tensor->ndim - 1; dim > 0; dim--) {
    place += n % tensor->shape[dim] * tensor->strides[dim];
    n /= tensor->shape[dim];
  }
  return tensor->ndim > 0 ? place + n * tensor->strides[0] : 0;
}

/* Gives an output its shape, keeping the order of its dimensions in memory. Refuses the call if
 * the rank differs from the plan or the elements do not fit. */
static inline OwStatus ow_resize(OwCall *call, int output, int ndim, const int64_t *shape) {
  OwTensor *tensor = &call->outputs[output].tensor;
  OW_REQUIRE(call, tensor->ndim == ndim, "output %d must have rank %d", output, ndim);
  int64_t count = 1;
  bool changes = false;
  for (int dim = 0; dim < ndim; dim++) {
    count *= shape[dim];
    changes |= shape[dim] != tensor->shape[dim];
  }
  OW_REQUIRE(call, count <= call->outputs[output].capacity, "output %d is too small", output);
  if (!changes) return OW_OK;

  int64_t strides[OW_MAX_RANK];
  for (int dim = 0; dim < ndim; dim++) {
    strides[dim] = 1;
    for (int other = 0; other < ndim; other++) {
      const bool tied = tensor->strides[other] == tensor->strides[dim];
      const bool inner = tied ? other > dim : tensor->strides[other] < tensor->strides[dim];
      if (inner && shape[other] > 0) strides[dim] *= shape[other];
    }
  }
  for (int dim = 0; dim < ndim; dim++) {
    tensor->shape[dim] = shape[dim];
    tensor->strides[dim] = strides[dim];
  }
  return OW_OK;
}

#endif
