/* Reports an access to a guard page, with the stack that made it. C11 and C++; one file may include
 * it, and must define _GNU_SOURCE first. */
#ifndef OPWITNESS_FAULTS_H
#define OPWITNESS_FAULTS_H

#include <dlfcn.h>
#include <execinfo.h>
#include <signal.h>
#include <ucontext.h>

#include "opwitness_guard.h"
#include "opwitness_heap.h"

#define OW_MOST_FAULT_FRAMES 24

#ifdef __cplusplus
extern "C" {
#endif
/* NULL in a process without ASan. */
__attribute__((weak)) void __sanitizer_symbolize_pc(void *pc, const char *form, char *text,
                                                    size_t size);
/* Defined by a process that has a quicker way to end than `_exit`. */
__attribute__((weak)) void ow_exit_quickly(int status);
#ifdef __cplusplus
}
#endif

static inline void ow_die_of_guard(void) {
  if (ow_exit_quickly) ow_exit_quickly(OW_GUARD_STATUS);
  _exit(OW_GUARD_STATUS);
}

static inline void ow_die_if(OwViolation violation) {
  ow_guard_report(violation);
  if (violation.slot) ow_die_of_guard();
}

static inline uintptr_t ow_faulting_instruction(const void *context) {
  const mcontext_t *registers = &((const ucontext_t *)context)->uc_mcontext;
#if defined(__x86_64__)
  return (uintptr_t)registers->gregs[REG_RIP];
#elif defined(__aarch64__)
  return (uintptr_t)registers->pc;
#elif defined(__arm__)
  return (uintptr_t)registers->arm_pc;
#else
  return (void)registers, 0;
#endif
}

/* Prints a frame as a sanitizer does. A repro, which a person reads, names the line too. */
static inline void ow_print_frame(int number, uintptr_t instruction) {
  Dl_info module;
  if (!dladdr((void *)instruction, &module)) return;
  const size_t offset = instruction - (uintptr_t)module.dli_fbase;
  fprintf(stderr, "    #%d %p  (%s+0x%zx)\n", number, (void *)instruction, module.dli_fname, offset);
#ifdef OW_GUARDED
  /* It takes a return address, and steps back from there. */
#ifdef __x86_64__
  void *next = (void *)(instruction + 1);
#else
  void *next = (void *)(instruction + 4);
#endif
  /* It ends each inlined frame with a null byte. */
  char frames[1024] = "";
  if (__sanitizer_symbolize_pc) __sanitizer_symbolize_pc(next, "%F %S", frames, sizeof frames - 1);
  for (const char *each = frames; *each; each += strlen(each) + 1) {
    fprintf(stderr, "      %s\n", each);
  }
#endif
}

static inline void ow_print_stack(uintptr_t instruction) {
  void *returns[OW_MOST_FAULT_FRAMES];
  ow_print_frame(0, instruction);
  const int depth = backtrace(returns, OW_MOST_FAULT_FRAMES);
  int top = 0; /* The frames above it are this handler's. */
  while (top < depth && ((uintptr_t)returns[top] | 1) != (instruction | 1)) top++;
  for (int at = top + 1; at < depth; at++) ow_print_frame(at - top, (uintptr_t)returns[at] - 1);
}

static inline bool ow_lies_in(uintptr_t instruction, const char *library) {
  Dl_info module;
  return dladdr((void *)instruction, &module) && strstr(module.dli_fname, library);
}

/* Whether it is the kernel's fault that this instruction touched the guard of a block. A runtime
 * may be freeing the block, and torch's own vector loops may read to the end of an aligned one. */
static inline bool ow_is_at_fault(uintptr_t instruction) {
  const char *runtimes[] = {"/libasan.", "/libclang_rt.", "/libc.so"};
  for (size_t at = 0; at < sizeof runtimes / sizeof *runtimes; at++) {
    if (ow_lies_in(instruction, runtimes[at])) return false;
  }
  return ow_pool.placement != OW_FLUSH_END || !ow_lies_in(instruction, "/libtorch_cpu.");
}

/* Says which buffer's guard an access touched, and returns whether it touched any. */
static inline bool ow_report_fault(const void *address, uintptr_t instruction) {
  const OwViolation violation = ow_guard_explain(address);
  const OwBlock *block = violation.slot ? NULL : ow_heap_block_near(address);
  ow_guard_report(violation);
  if (!block || !ow_is_at_fault(instruction)) return violation.slot != NULL;
  fprintf(stderr, "ERROR: guard: went %s of %s of %zu bytes\n",
          (const char *)address < block->start ? "before the start" : "past the end",
          block->is_tensor ? "a tensor" : "its own buffer", block->size);
  return true;
}

static struct sigaction ow_usual_handler;

static inline void ow_unwatch_guards(void) { sigaction(SIGSEGV, &ow_usual_handler, NULL); }

/* If a fault did not touch a guard, let it happen again, so that ASan, if loaded, reports it. */
static inline void ow_on_fault(int number, siginfo_t *info, void *context) {
  const uintptr_t instruction = ow_faulting_instruction(context);
  if (ow_report_fault(info->si_addr, instruction)) {
    ow_print_stack(instruction);
    ow_die_of_guard();
  }
  ow_unwatch_guards();
  if (info->si_code <= 0) raise(number); /* It was sent, so returning would not repeat it. */
}

static inline void ow_watch_guards(void) {
  struct sigaction ours;
  memset(&ours, 0, sizeof ours);
  ours.sa_sigaction = ow_on_fault;
  ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
  sigaction(SIGSEGV, &ours, &ow_usual_handler);
}

#endif
