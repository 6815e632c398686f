/* Counts the messages that pass in one direction of an nng ipc stream, without keeping them. The
 * stream is a greeting, and then for each message a type byte, a big-endian length and the body. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum {
    GREETING_SIZE = 8,
    FRAME_HEADER_SIZE = 9
};

struct frame_counter {
    uint64_t messages;      /* whole ones */
    unsigned greeting_seen; /* bytes of it */
    unsigned header_seen;
    uint64_t body_left;
};

void frame_counter_feed(struct frame_counter *counter, const uint8_t *bytes, size_t size);
