/* The protocol's version and limits. */
#pragma once

#include <stddef.h>

enum {
    PROTOCOL_VERSION = 1,

    /* Requests that one connection may have unanswered. The library holds back the rest. */
    PROTOCOL_MAX_OUTSTANDING = 1024,
};

#define PROTOCOL_MAX_REQUEST_SIZE ((size_t)64 << 20)
#define PROTOCOL_MAX_REPLY_SIZE ((size_t)512 << 20)

/* An empty job that passes through a worker and is never cached. */
#define JOB_KIND_PING "ping"
