/* Deliberate faults, built like the kernels and run at start-up. Without them, a checker that
 * failed to load would stay silent, and every run would pass. */
#include <limits.h>

#include "opwitness.h"

int ow_probe_read(const float *data, int64_t place) { return data[place] > 0; }

/* Does several undefined things, since the user's flags may allow one of them. */
int ow_probe_undefined(void) {
  volatile int most = INT_MAX, result;
  volatile double vast = 1e300;
  result = most + 1;
  result = 1 << most;
  result = (int)vast;
  return result;
}

static OwStatus read_at(OwCall *call) {
  const float *data = OW_DATA(const float, call->args[0].tensor);
  return ow_probe_read(data, call->args[1].integer) ? OW_OK : OW_ILLEGAL;
}

static OwStatus behave_undefinedly(OwCall *call) {
  return call && ow_probe_undefined() ? OW_OK : OW_ILLEGAL;
}

OW_KERNEL("opwitness.probe.read", read_at)
OW_KERNEL("opwitness.probe.undefined", behave_undefinedly)
