/* The fork server for a library of kernels that was built for another processor. It does what
 * worker.py and system/child.py do, in a program that an emulator can run. worker_codec.py writes
 * the requests that this reads, and reads its answers. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <execinfo.h>
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "buffer.h"
#include "opwitness_guard.h"

enum { CHANNEL, PROGRESS, RESULTS, LOG, DESCRIPTORS };
enum { ON_TIME, OVERDUE, REPEATING };
enum { TRACE_RECORD_BYTES = 32 };
/* Of a structure's later payloads. Small ones show the branches on values, at far less cost. */
enum { MOST_TRACED_BYTES = 256 };
enum { REPORTED = 1 }; /* The exit status after a sanitizer's report. */

/* As in system/growth.py: the first step of growth may be a table, and is no leak. */
#define GROWTH_STEP ((int64_t)32 << 20)
#define MOST_GROWTH ((int64_t)256 << 20)
enum { LEAST_GROWTH_STEPS = 4 };

typedef struct {
  int64_t batch, item, state;
} Progress;

typedef struct {
  void (*run_case)(const char *op, const int64_t *program, const char *payload, int fill, int where);
  const char *(*op_name)(int position);
  void (*trace_begin)(int64_t epoch);
  const Buffer *reply_words, *reply_bytes;
  const char *trace_records;
  const int64_t *trace_count;
} Driver;

/* The library, and its copy from untraced.py. They are the same if it has none. */
static Driver traced, untraced;

/* Shared with the fork server: the exit status of a child that has killed itself, or else -1. */
static volatile int *meant_status;

/* When a program exits, qemu visits every page of its address space, which takes a second under
 * ASan. It has no say in a SIGKILL. */
void ow_exit_quickly(int status) {
  *meant_status = status;
  raise(SIGKILL);
}

static void end_after_report(void) { ow_exit_quickly(REPORTED); }

/* Gcc has a library for each sanitizer, and each has its own copy of their common functions. */
enum { SANITIZERS = 2 };

static void find_in_sanitizer(int sanitizer, const char *name, void *pointer) {
  void *library = sanitizer ? dlopen("libubsan.so.1", RTLD_LAZY | RTLD_NOLOAD) : RTLD_DEFAULT;
  void *address = library || !sanitizer ? dlsym(library, name) : NULL;
  memcpy(pointer, &address, sizeof address);
}

static int (*find_module[SANITIZERS])(void *pc, char *name, size_t size, void **offset);
static void (*set_death_callback[SANITIZERS])(void (*callback)(void));

static void find_sanitizers(void) {
  for (int at = 0; at < SANITIZERS; at++) {
    find_in_sanitizer(at, "__sanitizer_get_module_and_offset_for_pc", &find_module[at]);
    find_in_sanitizer(at, "__sanitizer_set_death_callback", &set_death_callback[at]);
  }
}

/* A sanitizer reads /proc/self/maps for its first report, which takes qemu half a second. Once the
 * fork server has had it do that, no child need. */
static void list_modules(void) {
  char name[1];
  void *offset;
  for (int at = 0; at < SANITIZERS; at++) {
    if (find_module[at]) find_module[at](__builtin_return_address(0), name, sizeof name, &offset);
  }
}

static bool read_fully(int file, void *bytes, size_t size) {
  for (ssize_t count; size > 0; size -= count, bytes = (char *)bytes + count) {
    if ((count = read(file, bytes, size)) <= 0) return false;
  }
  return true;
}

static void write_fully(int file, const void *bytes, size_t size) {
  for (ssize_t count; size > 0; size -= count, bytes = (const char *)bytes + count) {
    if ((count = write(file, bytes, size)) <= 0) _exit(1);
  }
}

/* A message is its length and then its bytes. Returns false once the other end is gone. */
static bool receive(int channel, Buffer *message) {
  int64_t size;
  message->size = 0;
  return read_fully(channel, &size, sizeof size) && read_fully(channel, extend(message, size), size);
}

static void send_message(int channel, const void *bytes, int64_t size) {
  write_fully(channel, &size, sizeof size);
  write_fully(channel, bytes, size);
}

static void send_number(int channel, int64_t number) {
  const int64_t message[] = {sizeof number, number};
  write_fully(channel, message, sizeof message);
}

static void append(Buffer *buffer, const void *bytes, size_t size) {
  memcpy(extend(buffer, size), bytes, size);
}

/* A field is its length and then its bytes, with at least one zero after them to end a word. */
static const void *next_field(const int64_t **word) {
  const int64_t *field = *word + 1;
  *word = field + **word / 8 + 1;
  return field;
}

static void append_answer(Buffer *answers, const Driver *driver) {
  const int64_t sizes[] = {driver->reply_words->size, driver->reply_bytes->size,
                           *driver->trace_count * TRACE_RECORD_BYTES};
  append(answers, sizes, sizeof sizes);
  append(answers, driver->reply_words->bytes, sizes[0]);
  append(answers, driver->reply_bytes->bytes, sizes[1]);
  append(answers, driver->trace_records, sizes[2]);
}

/* Tracing is slow, so a search traces only the run on the heap. Returns the driver that replied. */
static const Driver *run_case(const char *op, const int64_t *program, const char *payload, int fill,
                              int placements, int64_t epoch) {
  const Driver *driver = epoch ? &traced : &untraced;
  const bool has_both = placements & OW_ON_HEAP && placements & OW_GUARDED_START;
  if (driver->run_case != untraced.run_case && has_both) {
    untraced.run_case(op, program, payload, fill, placements & ~OW_ON_HEAP);
    placements = OW_ON_HEAP;
  }
  driver->trace_begin(epoch);
  driver->run_case(op, program, payload, fill, placements);
  return driver;
}

/* Runs the batch at `*word`, and appends the answer for each of its cases. */
static void run_batch(const int64_t **word, volatile Progress *progress, Buffer *answers) {
  const char *op = next_field(word);
  const int64_t *program = next_field(word), *settings = *word;
  const int64_t fill = settings[0], placements = settings[2];
  const pid_t me = getpid();
  *word += 4;
  for (int64_t item = 0; item < settings[3]; item++) {
    const bool is_traced = item == 0 || **word <= MOST_TRACED_BYTES;
    const char *payload = next_field(word);
    progress->item = item;
    const int64_t epoch = is_traced ? settings[1] : 0;
    const Driver *driver = run_case(op, program, payload, (int)fill, (int)placements, epoch);
    if (getpid() != me) _exit(0); /* A kernel forked, and this is its child. */
    append_answer(answers, driver);
    if (progress->state == OVERDUE) {
      progress->state = REPEATING;
      run_case(op, program, payload, (int)fill, (int)placements, epoch);
      progress->state = ON_TIME;
    }
  }
}

static int64_t resident_bytes(void) {
  long long pages = 0;
  FILE *file = fopen("/proc/self/statm", "r");
  if (!file) return 0;
  if (fscanf(file, "%*s %lld", &pages) != 1) pages = 0;
  fclose(file);
  return pages * sysconf(_SC_PAGESIZE);
}

/* The bytes that calls have leaked, if that is so many that the process should be replaced. */
static int64_t leaked(void) {
  static int64_t first, last, steps;
  const int64_t held = resident_bytes();
  if (held < last + GROWTH_STEP) return 0;
  last = held;
  if (steps++ <= 1) first = held;
  return steps > LEAST_GROWTH_STEPS && held - first >= MOST_GROWTH ? held - first : 0;
}

static void follow_parent(void) {
  signal(SIGINT, SIG_IGN);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
}

/* Each batch's answers go to a file, where they survive our death. */
static _Noreturn void serve(const int *files) {
  follow_parent();
  dup2(open("/dev/null", O_RDONLY), 0), dup2(files[LOG], 1), dup2(files[LOG], 2);
  setvbuf(stdout, NULL, _IONBF, 0);
  for (int at = 0; at < SANITIZERS; at++) {
    if (set_death_callback[at]) set_death_callback[at](end_after_report);
  }
  volatile Progress *progress =
      mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED, files[PROGRESS], 0);
  if (progress == MAP_FAILED) perror("mmap"), _exit(1);
  for (Buffer request = {0}, answers = {0}; receive(files[CHANNEL], &request);) {
    const int64_t *word = (const int64_t *)request.bytes, batches = *word++;
    for (int64_t batch = 0; batch < batches; batch++) {
      progress->batch = batch;
      answers.size = 0;
      run_batch(&word, progress, &answers);
      send_message(files[RESULTS], answers.bytes, answers.size);
    }
    send_number(files[CHANNEL], leaked());
  }
  _exit(0);
}

static bool receive_descriptors(int control, int *files) {
  union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(DESCRIPTORS * sizeof(int))];
  } attached;
  char byte;
  struct iovec content = {&byte, 1};
  struct msghdr message = {.msg_iov = &content, .msg_iovlen = 1, .msg_control = &attached,
                           .msg_controllen = sizeof attached};
  if (recvmsg(control, &message, 0) <= 0 || !CMSG_FIRSTHDR(&message)) return false;
  memcpy(files, CMSG_DATA(&attached.header), DESCRIPTORS * sizeof(int));
  return true;
}

static void fork_on_request(int control) {
  Buffer ignored = {0};
  signal(SIGCHLD, SIG_DFL);
  for (int files[DESCRIPTORS]; receive_descriptors(control, files);) {
    if (*meant_status == REPORTED) list_modules(); /* More reports are likely to follow. */
    *meant_status = -1;
    const pid_t child = fork();
    if (child < 0) return;
    if (child == 0) close(control), serve(files);
    for (int at = 0; at < DESCRIPTORS; at++) close(files[at]);
    send_number(control, child);
    /* Reap only on request, so that the pid is not reused while its owner may signal it. */
    int status = 0;
    if (!receive(control, &ignored) || waitpid(child, &status, 0) < 0) return;
    send_number(control, *meant_status < 0 ? status : W_EXITCODE(*meant_status, 0));
  }
}

static void find(void *library, const char *name, void *pointer) {
  void *address = library ? dlsym(library, name) : NULL;
  if (!address) fprintf(stderr, "%s\n", dlerror()), _exit(1);
  memcpy(pointer, &address, sizeof address);
}

static Driver load_driver(const char *path) {
  Driver driver;
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  find(library, "ow_run_case", &driver.run_case);
  find(library, "ow_op_name", &driver.op_name);
  find(library, "ow_trace_begin", &driver.trace_begin);
  find(library, "ow_reply_words", &driver.reply_words);
  find(library, "ow_reply_bytes", &driver.reply_bytes);
  find(library, "ow_trace_records", &driver.trace_records);
  find(library, "ow_trace_count", &driver.trace_count);
  return driver;
}

static void send_kernel_names(int control) {
  Buffer names = {0};
  const char *name;
  for (int at = 0; (name = traced.op_name(at)); at++) append(&names, name, strlen(name) + 1);
  send_message(control, names.bytes, names.size);
}

/* On 32-bit Arm, ASan takes the last gigabyte for Linux's own, and reports any access to it. Qemu
 * hands it out once it has been through the other addresses, unless it is taken. */
static void reserve_unshadowed_addresses(void) {
#if defined(__arm__)
  void *const start = (void *)0xC0000000u;
  const size_t size = 0xFFFF0000u - 0xC0000000u; /* Up to the page of kernel helpers. */
  void *taken = mmap(start, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (taken != start && taken != MAP_FAILED) munmap(taken, size);
#endif
}

int main(int count, char **arguments) {
  if (count != 4) return fprintf(stderr, "usage: worker UNTRACED LIBRARY DESCRIPTOR\n"), 2;
  const int control = atoi(arguments[3]);
  follow_parent();
  reserve_unshadowed_addresses();
  setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
  meant_status = mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  if (meant_status == MAP_FAILED) return perror("mmap"), 1;
  void *frame;
  backtrace(&frame, 1);           /* It loads the unwinder, which each child would otherwise do. */
  send_message(control, NULL, 0); /* Whatever goes wrong from here on is the library's doing. */
  untraced = load_driver(arguments[1]);
  traced = load_driver(arguments[2]);
  find_sanitizers();
  send_kernel_names(control);
  fork_on_request(control);
  ow_exit_quickly(0);
}
