/* nng's REQ/REP over ipc, as it is on the socket. Each side first sends a greeting. A message is
 * then a type byte, a big-endian length, and that many bytes: a request's id and the payload. */
#pragma once

enum {
    GREETING_SIZE = 8,
    FRAME_HEADER_SIZE = 9,
    FRAME_TYPE = 1,
    FRAME_ID_SIZE = 4,
    FRAME_ID_MARK = 0x80, /* in an id's first byte; an nng device's return address lacks it */
};

/* Scalability protocols, version 0, and the sender's role. */
#define REQUEST_GREETING "\0SP\0\0\x30\0\0"
#define REPLY_GREETING "\0SP\0\0\x31\0\0"

/* What a daemon with no room for the connection sends before it hangs up. It is shorter than a
 * greeting, so that any other nng client sees only a hang-up, and dials again. */
#define FULL_NOTICE "FULL"
