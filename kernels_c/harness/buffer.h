/* Bytes that grow at their end. C11 and C++. */
#ifndef OPWITNESS_BUFFER_H
#define OPWITNESS_BUFFER_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  char *bytes;
  size_t size, capacity;
} Buffer;

static char *extend(Buffer *buffer, size_t size) {
  if (!buffer->bytes || buffer->size + size > buffer->capacity) {
    buffer->capacity = 2 * (buffer->size + size) + 4096;
    buffer->bytes = (char *)realloc(buffer->bytes, buffer->capacity);
    if (!buffer->bytes) abort();
  }
  buffer->size += size;
  return buffer->bytes + buffer->size - size;
}

#endif
