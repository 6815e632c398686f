/* The protocol's version and limits. */
#pragma once

#include <stddef.h>

enum {
    PROTOCOL_VERSION = 1,

    /* Requests that one connection may have unanswered. The library holds back the rest. */
    PROTOCOL_MAX_OUTSTANDING = 1024,

    /* Fewer if the daemon is short of descriptors. */
    PROTOCOL_MAX_CONNECTIONS = 1024,

    ARTIFACT_VERSION = 1,
    BUNDLE_VERSION = 1,
    PLAN_MAX_RANK = 16,
};

#define PROTOCOL_MAX_REQUEST_SIZE ((size_t)64 << 20)
#define PROTOCOL_MAX_REPLY_SIZE ((size_t)512 << 20)

/* An empty job that passes through a worker and is never cached. */
#define JOB_KIND_PING "ping"

#define JOB_KIND_GRAPH "graph"
#define JOB_KIND_GRAPH_PRINT "graph-print"

/* What debuggers call a unit of generated C, from a hash and the unit's number. */
#define UNIT_NAME_PREFIX "compiled_"
#define UNIT_NAME_FORMAT UNIT_NAME_PREFIX "%s_%u.c"
