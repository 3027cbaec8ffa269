/* The two buffers that a driver fills for protocol.py. C11 and C++; one file may include it. */
#ifndef OPWITNESS_REPLY_H
#define OPWITNESS_REPLY_H

#include "buffer.h"

Buffer ow_reply_words, ow_reply_bytes;

static void begin_reply(void) {
  ow_reply_words.size = ow_reply_bytes.size = 0;
  extend(&ow_reply_bytes, 0);
}

static void reply_word(int64_t word) { *(int64_t *)extend(&ow_reply_words, sizeof word) = word; }

static void reply_text(const char *text) {
  reply_word((int64_t)strlen(text));
  memcpy(extend(&ow_reply_bytes, strlen(text)), text, strlen(text));
}

#endif
