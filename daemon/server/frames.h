/* Follows one direction of a connection, to find where its messages end; see proto/framing.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct frame_scanner {
    const char *greeting;
    size_t max_payload;

    uint64_t messages; /* whole ones so far */
    bool greeted;
    bool broken; /* it met what nng would hang up on, and reads no further */
    size_t seen; /* of the greeting, or of the current message */
    uint64_t length;
};

/* Returns how many of these bytes complete the greeting or messages. The rest begin another. */
size_t frame_scan(struct frame_scanner *scanner, const uint8_t *bytes, size_t size);
