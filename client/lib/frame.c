#include "client/lib/frame.h"

#include <endian.h>
#include <string.h>

#include "proto/protocol.h"

/* Marks the end of a route, which here has no other hop. */
#define LAST_HOP ((uint32_t)FRAME_ID_MARK << 24)

struct __attribute__((packed)) prefix {
    uint8_t type;
    uint64_t length;
    uint32_t id;
};

void frame_write_prefix(const struct frame *frame, uint8_t *bytes)
{
    const struct prefix prefix = {
        .type = FRAME_TYPE,
        .length = htobe64(FRAME_ID_SIZE + frame->payload.len),
        .id = htobe32(frame->id | LAST_HOP),
    };
    memcpy(bytes, &prefix, sizeof prefix);
}

size_t frame_read(uint8_t *bytes, size_t size, struct frame *frame)
{
    struct prefix prefix;
    if (size < sizeof prefix)
        return sizeof prefix;
    memcpy(&prefix, bytes, sizeof prefix);
    uint64_t length = be64toh(prefix.length);
    if (prefix.type != FRAME_TYPE || length < FRAME_ID_SIZE ||
        length - FRAME_ID_SIZE > PROTOCOL_MAX_REPLY_SIZE)
        return 0;
    frame->id = be32toh(prefix.id) & ~LAST_HOP;
    frame->payload = (ProtobufCBinaryData){ length - FRAME_ID_SIZE, bytes + sizeof prefix };
    return FRAME_HEADER_SIZE + length;
}
