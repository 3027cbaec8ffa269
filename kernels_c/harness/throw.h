#ifndef OPWITNESS_THROW_H
#define OPWITNESS_THROW_H

#include <stdint.h>

enum { OW_MOST_FRAMES = 12 };

/* The stack of the last C++ exception, as offsets into this library. The first is throw.c's own. */
typedef struct {
  int count;
  int64_t offsets[OW_MOST_FRAMES];
} OwThrown;

extern OwThrown ow_thrown;

#endif
