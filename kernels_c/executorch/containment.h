// Calls a kernel so that its aborts and faults come back as results. A new process costs as much as
// a hundred calls, and ExecuTorch aborts on many illegal ones. Kernels hold no locks, and each
// finding is confirmed in a fresh process, so what they leak or overwrite as they die is harmless.
#include <setjmp.h>
#include <signal.h>

#include <exception>
#include <string>

#include "opwitness_guard.h"

// The statuses of protocol.py.
enum Ending { kReturned = 0, kRefused = 1, kFailedCheck = 3, kBadAccess, kCrashed, kWroteInput };

static sigjmp_buf escape;
static volatile bool is_contained;
static std::string kernel_log;  // A line for each message: "file:line function\ttext".
static OwViolation violation;
static int fatal_signal;

static void note(const std::string& place, const std::string& text) {
  if (kernel_log.size() < 4096) kernel_log += place + "\t" + text + "\n";
}

static void on_log(et_timestamp_t, et_pal_log_level_t level, const char* file,
                   const char* function, size_t line, const char* message, size_t length) {
  if (level == kDebug) return;
  std::string text(message, length);
  std::replace(text.begin(), text.end(), '\n', ' ');
  note(std::string(file) + ":" + std::to_string(line) + " " + (function ? function : ""), text);
}

static void on_abort() {
  if (is_contained) siglongjmp(escape, kFailedCheck);
  fputs(kernel_log.c_str(), stderr);
  abort();
}

static void on_signal(int number, siginfo_t* info, void*) {
  if (!is_contained) {
    signal(number, SIG_DFL);
    return;
  }
  fatal_signal = number;
  violation = ow_guard_explain(number == SIGSEGV ? info->si_addr : nullptr);
  if (!violation.slot) strcpy(violation.words, "touched memory that is not mapped");
  siglongjmp(escape, number != SIGSEGV ? kCrashed : violation.inside ? kWroteInput : kBadAccess);
}

// Of the signals that end a call as kCrashed. sigabbrev_np would need glibc 2.32.
static const char* name_of(int number) {
  return number == SIGFPE ? "SIGFPE" : number == SIGBUS ? "SIGBUS" : "SIGILL";
}

static struct sigaction asans_handler;

// Lets the fault happen again under ASan's handler, which can report its file and line.
static void on_fault_under_asan(int, siginfo_t* info, void*) {
  ow_guard_report(ow_guard_explain(info->si_addr));
  sigaction(SIGSEGV, &asans_handler, nullptr);
}

extern "C" __attribute__((weak)) void __asan_init();  // Null in a process without ASan.

static void start_containing() {
  const bool has_asan = __asan_init != nullptr;
  register_pal(
      PalImpl::create(nullptr, on_abort, nullptr, nullptr, on_log, nullptr, nullptr, __FILE__));
  runtime_init();
  struct sigaction action = {};
  action.sa_sigaction = has_asan ? on_fault_under_asan : on_signal;
  action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  sigaction(SIGSEGV, &action, &asans_handler);
  if (has_asan) return;
  for (int number : {SIGFPE, SIGBUS, SIGILL}) sigaction(number, &action, nullptr);
}

static Ending call_contained(OpFunction kernel, KernelRuntimeContext& context,
                             Span<EValue*> stack) {
  kernel_log.clear();
  violation.slot = nullptr;
  volatile Ending ending = kReturned;
  switch (sigsetjmp(escape, 0)) {
    case 0:
      is_contained = true;
      try {
        kernel(context, stack);
        ending = context.failure_state() == Error::Ok ? kReturned : kRefused;
      } catch (const std::exception& error) {
        note("", std::string("threw an exception: ") + error.what());
        ending = kFailedCheck;
      }
      violation = ow_guard_inspect();
      if (violation.slot) ending = kBadAccess;
      break;
    case kFailedCheck: ending = kFailedCheck; break;
    case kBadAccess: ending = kBadAccess; break;
    case kWroteInput: ending = kWroteInput; break;
    default: ending = kCrashed;
  }
  is_contained = false;
  if (ending == kBadAccess) note("", violation.words);
  if (ending == kCrashed) note("", std::string("died with ") + name_of(fatal_signal));
  return ending;
}
