/* A deliberate overflow, built like the kernels and run at start-up. A sanitizer that is loaded
 * wrongly says nothing, and every run would then pass. */
#include "opwitness_elements.h"

static OwStatus read_past_the_end(OwCall *call) {
  const OwTensor *tensor = call->args[0].tensor;
  return ow_load(tensor, ow_numel(tensor)) > 0 ? OW_OK : OW_ILLEGAL;
}

OW_KERNEL("opwitness.probe.overflow", read_past_the_end)
