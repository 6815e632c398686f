#include "daemon/server/frames.h"

#include <glib.h>

#include "proto/framing.h"

/* Takes one byte of the greeting, a header or the start of an id. */
static bool accept_byte(struct frame_scanner *scanner, uint8_t byte)
{
    size_t at = scanner->seen++;
    if (!scanner->greeted)
        return byte == (uint8_t)scanner->greeting[at];
    if (at == 0)
        return byte == FRAME_TYPE;
    if (at == FRAME_HEADER_SIZE)
        return byte & FRAME_ID_MARK;
    scanner->length = scanner->length << 8 | byte;
    return scanner->seen < FRAME_HEADER_SIZE ||
           (scanner->length >= FRAME_ID_SIZE &&
            scanner->length - FRAME_ID_SIZE <= scanner->max_payload);
}

static bool is_at_end(const struct frame_scanner *scanner)
{
    if (!scanner->greeted)
        return scanner->seen == GREETING_SIZE;
    return scanner->seen > FRAME_HEADER_SIZE &&
           scanner->seen == FRAME_HEADER_SIZE + scanner->length;
}

size_t frame_scan(struct frame_scanner *scanner, const uint8_t *bytes, size_t size)
{
    size_t whole = 0;
    for (size_t at = 0; at < size && !scanner->broken;) {
        if (scanner->seen <= FRAME_HEADER_SIZE) {
            scanner->broken = !accept_byte(scanner, bytes[at++]);
        } else {
            size_t skipped = MIN(size - at, FRAME_HEADER_SIZE + scanner->length - scanner->seen);
            scanner->seen += skipped;
            at += skipped;
        }
        if (!scanner->broken && is_at_end(scanner)) {
            scanner->messages += scanner->greeted;
            scanner->greeted = true;
            scanner->seen = scanner->length = 0;
            whole = at;
        }
    }
    return whole;
}
