/* Deliberate faults, built like the kernels and run at start-up. Without them, a checker that
 * failed to load would stay silent, and every run would pass. */
#include <limits.h>

#include "opwitness_elements.h"

static OwStatus read_at(OwCall *call) {
  return ow_load(call->args[0].tensor, call->args[1].integer) > 0 ? OW_OK : OW_ILLEGAL;
}

/* Does several undefined things, since the user's flags may allow one of them. */
static OwStatus behave_undefinedly(OwCall *call) {
  volatile int most = INT_MAX, result;
  volatile double vast = 1e300;
  result = most + 1;
  result = 1 << most;
  result = (int)vast;
  return call && result ? OW_OK : OW_ILLEGAL;
}

OW_KERNEL("opwitness.probe.read", read_at)
OW_KERNEL("opwitness.probe.undefined", behave_undefinedly)
