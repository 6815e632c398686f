#include "daemon/server/frames.h"

#include <glib.h>

void frame_counter_feed(struct frame_counter *counter, const uint8_t *bytes, size_t size)
{
    for (size_t at = 0; at < size;) {
        if (counter->greeting_seen < GREETING_SIZE) {
            counter->greeting_seen++;
            at++;
        } else if (counter->header_seen < FRAME_HEADER_SIZE) {
            /* The type byte is shifted out by the eight that follow it. */
            counter->body_left = counter->body_left << 8 | bytes[at++];
            counter->header_seen++;
        } else {
            size_t skipped = MIN(size - at, counter->body_left);
            counter->body_left -= skipped;
            at += skipped;
        }
        if (counter->header_seen == FRAME_HEADER_SIZE && counter->body_left == 0) {
            counter->header_seen = 0;
            counter->messages++;
        }
    }
}
