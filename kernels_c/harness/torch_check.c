/* Notes where an extension's TORCH_CHECK failed, which its exception does not tell Python. The
 * linker sends each failure here. The names are those of c10::detail::torchCheckFail, for a
 * message that is a C string and for one that is a std::string. */
#include <stdint.h>

struct {
  const char *function, *file; /* NULL until a check fails. */
  int64_t line;
} ow_failed_check;

#define NOTE_FAILURES_OF(name)                                                          \
  __attribute__((weak)) void __real_##name(const char *, const char *, uint32_t, const void *); \
  void __wrap_##name(const char *function, const char *file, uint32_t line, const void *message) { \
    ow_failed_check.function = function;                                                \
    ow_failed_check.file = file;                                                        \
    ow_failed_check.line = line;                                                        \
    __real_##name(function, file, line, message);                                       \
  }

NOTE_FAILURES_OF(_ZN3c106detail14torchCheckFailEPKcS2_jS2_)
NOTE_FAILURES_OF(
    _ZN3c106detail14torchCheckFailEPKcS2_jRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE)
