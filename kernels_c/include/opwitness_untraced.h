/* Lets a repro link the objects that the fuzzer built, which report their coverage to these. ASan's
 * runtime has the other such functions. C11 and C++. */
#ifndef OPWITNESS_UNTRACED_H
#define OPWITNESS_UNTRACED_H

#ifdef __cplusplus
extern "C" {
#endif

#define OW_UNTRACED __attribute__((weak, no_sanitize_address)) void

OW_UNTRACED __sanitizer_cov_trace_pc(void) {}
OW_UNTRACED __sanitizer_cov_trace_cmpf(float left, float right) { (void)left, (void)right; }
OW_UNTRACED __sanitizer_cov_trace_cmpd(double left, double right) { (void)left, (void)right; }

#ifdef __cplusplus
}
#endif

#endif
