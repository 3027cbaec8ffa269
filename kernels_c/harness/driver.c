/* Runs one case: builds its tensors, calls the kernel and reports what it left behind.
 * protocol.py writes the program that this reads, and reads the reply that this writes.
 * Marshalling is done here because the same steps through cffi cost ten times the kernel. */
#define OW_WRAPS_HEAP
#include "opwitness_harness.h"
#include "reply.h"
#include "throw.h"

void ow_trace_pause(void);

OwThrown ow_thrown;
static bool guards_malloc;

/* What a kernel may do with an input. Its contract may let it use one as scratch. */
typedef enum { USE_READ, USE_WRITTEN, USE_SCRATCH } Use;

typedef struct {
  OwTensor tensor;
  char *snapshot; /* NULL if the op may write the tensor, or it is huge or has no data. */
  Use use;
} Input;

typedef struct {
  const int64_t *word;
  const char *payload; /* NULL while reading the arguments of `prepare`. */
  Input *inputs;
  int64_t input_count;
  void **blocks;
  int64_t block_count;
} Reader;

static void copy_item(void *to, const void *from, size_t size) {
  for (size_t at = 0; at < size; at++) ((volatile char *)to)[at] = ((const char *)from)[at];
}

static size_t held(const OwTensor *tensor) {
  return ow_numel(tensor) - ow_padding(ow_numel(tensor));
}

/* Copies a tensor's stored elements to or from `flat`, in row-major order. Returns their bytes. */
static size_t transfer(const OwTensor *tensor, char *flat, bool is_inward) {
  const size_t count = held(tensor), item = ow_item_size(tensor);
  const int64_t padding = ow_padding(ow_numel(tensor));
  if (count > 0 && ow_is_packed(tensor)) {
    void *first = ow_address(tensor, padding);
    memcpy(is_inward ? first : flat, is_inward ? flat : first, count * item);
    return count * item;
  }
  for (size_t n = 0; n < count; n++, flat += item) {
    void *element = ow_address(tensor, ow_place(tensor, padding + n));
    copy_item(is_inward ? element : flat, is_inward ? flat : element, item);
  }
  return count * item;
}

static void reply_tensor(const OwTensor *tensor) {
  reply_word(ow_dtype(tensor));
  reply_word(tensor->ndim);
  for (int dim = 0; dim < tensor->ndim; dim++) reply_word(tensor->shape[dim]);
  for (int dim = 0; dim < tensor->ndim; dim++) reply_word(tensor->strides[dim]);
  transfer(tensor, extend(&ow_reply_bytes, held(tensor) * ow_item_size(tensor)), false);
}

static void *keep(Reader *reader, size_t size) {
  return reader->blocks[reader->block_count++] = ow_allocate(size, 0);
}

static const OwTensor *read_tensor(Reader *reader) {
  Input *input = &reader->inputs[reader->input_count++];
  *input = (Input){.use = (Use)*reader->word++};
  const int64_t offset = *reader->word++;
  const OwDType dtype = (OwDType)*reader->word++;
  const int ndim = (int)*reader->word++;
  const int64_t *layout = reader->word;
  reader->word += 2 * ndim;

  OwTensor *tensor = &input->tensor;
  *tensor = (reader->payload ? ow_input : ow_describe)(dtype, ndim, layout, offset);
  if (!reader->payload) return tensor;
  reader->payload += transfer(tensor, (char *)reader->payload, true);
  if (input->use == USE_WRITTEN || ow_padding(ow_numel(tensor))) return tensor;
  input->snapshot = ow_snapshot(tensor);
  if (input->use == USE_READ) ow_seal(tensor);
  return tensor;
}

static OwValue read_value(Reader *reader) {
  OwValue value = {.kind = (OwValueKind)*reader->word++};
  switch (value.kind) {
    case OW_VALUE_NONE: break;
    case OW_VALUE_INTEGER:
      value.integer = *reader->word++;
      value.real = (double)value.integer;
      break;
    case OW_VALUE_REAL: memcpy(&value.real, reader->word++, sizeof value.real); break;
    case OW_VALUE_DTYPE: value.dtype = (OwDType)*reader->word++; break;
    case OW_VALUE_TENSOR: value.tensor = read_tensor(reader); break;
    case OW_VALUE_STRING: {
      value.length = *reader->word++;
      char *string = keep(reader, value.length + 1);
      for (int64_t at = 0; at < value.length; at++) string[at] = (char)*reader->word++;
      value.string = string;
      break;
    }
    case OW_VALUE_LIST: {
      value.length = *reader->word++;
      OwValue *items = keep(reader, value.length * sizeof *items);
      for (int64_t at = 0; at < value.length; at++) items[at] = read_value(reader);
      value.items = items;
      break;
    }
  }
  return value;
}

static void release_arguments(Reader *reader) {
  while (reader->block_count > 0) free(reader->blocks[--reader->block_count]);
  while (reader->input_count > 0) {
    Input *input = &reader->inputs[--reader->input_count];
    free(input->snapshot);
    ow_release_input(&input->tensor);
  }
}

static OwStatus invoke(OwFunction function, OwCall *call, const OwValue *arguments) {
  call->args = arguments->items;
  call->arg_count = arguments->length;
  call->message[0] = '\0';
  call->file = NULL;
  if (ow_refuser) *ow_refuser = NULL;
  ow_thrown.count = 0;
  ow_guard_malloc(guards_malloc);
  const OwStatus status = function ? function(call) : OW_OK;
  ow_guard_malloc(false);
  return status == OW_OK || status == OW_UNSUPPORTED ? status : OW_ILLEGAL;
}

/* The first input that changed, or -1. Scratch is told only if no other did, as -2 - its place. */
static int64_t first_mutated(const Reader *reader) {
  int64_t scratch = -1;
  for (int64_t at = 0; at < reader->input_count; at++) {
    const Input *input = &reader->inputs[at];
    if (!input->snapshot || ow_unchanged(&input->tensor, input->snapshot)) continue;
    if (input->use == USE_READ) return at;
    scratch = -2 - at;
  }
  return scratch;
}

static void reply_call(OwStatus status, OwCall *call, const Reader *reader, int fill) {
  const int64_t overrun = status == OW_OK ? ow_first_overrun(call, fill) : -1;
  reply_word(status);
  reply_word(first_mutated(reader));
  reply_word(overrun);
  if (status != OW_OK) {
    call->message[sizeof call->message - 1] = '\0';
    reply_text(call->message);
    reply_text(call->file ? call->file : "");
    reply_text(call->file && ow_refuser && *ow_refuser ? *ow_refuser : "");
    reply_word(call->line);
    const int frames = call->file || ow_thrown.count == 0 ? 0 : ow_thrown.count - 1;
    reply_word(frames);
    for (int at = 1; at <= frames; at++) reply_word(ow_thrown.offsets[at]);
  } else if (overrun < 0) {
    int64_t count = call->output_count;
    for (int64_t at = 0; at < reader->input_count; at++) {
      count += reader->inputs[at].use == USE_WRITTEN;
    }
    reply_word(count);
    for (int64_t at = 0; at < call->output_count; at++) reply_tensor(&call->outputs[at].tensor);
    for (int64_t at = 0; at < reader->input_count; at++) {
      if (reader->inputs[at].use == USE_WRITTEN) reply_tensor(&reader->inputs[at].tensor);
    }
  }
}

/* Returns whether the kernel took every call. */
static bool run_case(const char *op, const int64_t *program, const char *payload, int fill) {
  const OwKernel *kernel = ow_find_kernel(op);
  begin_reply();

  Reader reader = {.word = program};
  ow_use_vector_bits((int)*reader.word++);
  const int64_t most_values = *reader.word++;
  reader.inputs = ow_allocate(most_values * sizeof *reader.inputs, 0);
  reader.blocks = ow_allocate(most_values * sizeof *reader.blocks, 0);

  OwCall call = {.output_count = *reader.word++};
  call.outputs = ow_allocate(call.output_count * sizeof *call.outputs, 0);
  for (int64_t at = 0; at < call.output_count; at++) {
    const int ndim = (int)reader.word[1];
    call.outputs[at] = ow_output((OwDType)reader.word[0], ndim, reader.word + 2);
    reader.word += 2 + 2 * ndim;
  }

  const OwValue bounds = read_value(&reader);
  const OwStatus prepared = invoke(kernel->prepare, &call, &bounds);
  release_arguments(&reader);

  reader.payload = payload;
  bool took_all = true;
  for (int64_t calls = *reader.word++; calls > 0; calls--) {
    const OwValue arguments = read_value(&reader);
    ow_fill_outputs(&call, fill);
    const OwStatus status = prepared == OW_OK ? invoke(kernel->run, &call, &arguments) : prepared;
    took_all &= status == OW_OK;
    reply_call(status, &call, &reader, fill);
    release_arguments(&reader);
  }

  for (int64_t at = 0; at < call.output_count; at++) ow_release_output(&call.outputs[at]);
  free(call.state);
  free(call.outputs);
  free(reader.blocks);
  free(reader.inputs);
  return took_all;
}

static void swap(Buffer *one, Buffer *other) {
  const Buffer held = *one;
  *one = *other;
  *other = held;
}

/* Swaps the reply with a spare one, to set it aside or to bring it back. */
static void swap_replies(void) {
  static Buffer words, bytes;
  swap(&ow_reply_words, &words);
  swap(&ow_reply_bytes, &bytes);
}

/* Runs the case once for each of the `placements`. The reply is the first run's, since only that
 * run sees the state that the previous case left. The heap comes last, since code that ASan does
 * not see could damage it. A damaged canary waits for the other guarded runs, since one of them may
 * stop the write itself, and so give its line. */
void ow_run_case(const char *op, const int64_t *program, const char *payload, int fill,
                 int placements) {
  const OwPlacement order[] = {OW_GUARDED_START, OW_FLUSH_END, OW_ALIGNED_END, OW_ON_HEAP};
  OwViolation damage = {0};
  int runs = 0;
  for (int at = 0; at < 4; at++) {
    if (!(placements & order[at])) continue;
    ow_guard_reset(order[at]);
    if (ow_is_on_heap()) ow_die_if(damage);
    if (!ow_is_on_heap()) ow_watch_guards();
    guards_malloc = placements & OW_GUARDED_MALLOC && order[at] & (OW_GUARDED_START | OW_FLUSH_END);
    const bool took_all = run_case(op, program, payload, fill);
    if (!took_all && ow_pool.is_misaligned) placements |= OW_ALIGNED_END;
    if (!ow_is_on_heap()) ow_unwatch_guards();
    if (!damage.slot) damage = ow_guard_inspect();
    if (runs++ == 0) swap_replies(), ow_trace_pause();
  }
  ow_die_if(damage);
  swap_replies();
}

/* The op's name and, after a tab, what its kernel supports. */
const char *ow_op_name(int position) {
  static char line[4096];
  const OwKernel *kernel = ow_kernels;
  while (kernel && position-- > 0) kernel = kernel->next;
  if (!kernel) return NULL;
  snprintf(line, sizeof line, "%s\t%s", kernel->op, kernel->supports ? kernel->supports : "");
  return line;
}
