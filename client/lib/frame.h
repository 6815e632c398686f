/* Puts requests into nng's frames, and finds replies in a stream of them. */
#pragma once

#include <stdint.h>

#include "proto/framing.h"
#include "proto/message.h"

enum {
    FRAME_PREFIX_SIZE = FRAME_HEADER_SIZE + FRAME_ID_SIZE
};

struct frame {
    uint32_t id; /* below 2^31 */
    ProtobufCBinaryData payload;
};

/* Writes the FRAME_PREFIX_SIZE bytes that go before the payload. */
void frame_write_prefix(const struct frame *frame, uint8_t *bytes);

/* The size of the frame that starts these bytes, or the least that it could be; 0 if they are not
 * a frame, or it is too large. Once its prefix is there, `frame` is set, and borrows the bytes. */
size_t frame_read(uint8_t *bytes, size_t size, struct frame *frame);
