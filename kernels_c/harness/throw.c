/* Notes the stack from which C++ kernels throw. The linker sends each `throw` here. */
#include <execinfo.h>

#include "throw.h"

extern const char __ehdr_start[] __attribute__((visibility("hidden")));
extern const char __etext[] __attribute__((visibility("hidden")));

void __real___cxa_throw(void *exception, void *type, void (*destroy)(void *));

void __wrap___cxa_throw(void *exception, void *type, void (*destroy)(void *)) {
  void *returns[OW_MOST_FRAMES];
  const int depth = backtrace(returns, OW_MOST_FRAMES);
  int count = 0;
  for (int at = 0; at < depth; at++) {
    const uintptr_t call = (uintptr_t)returns[at] - 1, start = (uintptr_t)__ehdr_start;
    if (call >= start && call < (uintptr_t)__etext) ow_thrown.offsets[count++] = call - start;
  }
  ow_thrown.count = count;
  __real___cxa_throw(exception, type, destroy);
}
